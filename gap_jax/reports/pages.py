"""What every page shares: one look, escaped text, and pictures inside the file."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.figure import Figure


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def png_uri(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
    return data_uri("image/png", buffer.getvalue())


def render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("gap_jax.reports", "."), autoescape=True)
    return templates.get_template(template).render(**values)
