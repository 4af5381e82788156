"""The HTTP layer: access, request bodies, the OpenAPI document and the demo page."""
