"""What `gpufraud serve` runs, since an installed package has no `bento` folder."""

from gpufraud.serving.service import create_service

service = create_service()


def run(host: str, port: int) -> None:
    """The steps of `bentoml serve`."""
    from _bentoml_impl.server import serve_http
    from bentoml._internal.log import configure_server_logging

    configure_server_logging()
    service.inject_config()
    serve_http(f"{__name__}:service", working_dir=".", host=host, port=port)
