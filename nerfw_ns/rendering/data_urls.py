"""Pictures as text, to sit inside a page."""

import base64
import io

import numpy as np
from jaxtyping import UInt8
from PIL import Image


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def jpeg_url(pixels: UInt8[np.ndarray, "height width 3"], max_side: int) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    image.save(buffer, "JPEG", quality=90, subsampling=0)
    return data_url(buffer.getvalue(), "image/jpeg")
