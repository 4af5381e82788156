"""Run `GPUFRAUD_MODEL=NAME bentoml serve` in this folder."""

from gpufraud.serving.service import create_service

service = create_service()
