"""What became of each transaction: a label column, a labels file, or a decline."""

from gpufraud.data.labels.layout import ReportFile
from gpufraud.data.labels.read import open_reports, read_labels, read_reports, read_reports_source

__all__ = ["ReportFile", "open_reports", "read_labels", "read_reports", "read_reports_source"]
