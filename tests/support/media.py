"""Small pictures and PDFs, made on the spot."""

import io

import PIL.Image
import pypdfium2


def picture(width=8, height=8, kind="PNG") -> bytes:
    PIL.Image.new("L", (width, height)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def pdf(pages=1) -> bytes:
    with pypdfium2.PdfDocument.new() as document:
        for _ in range(pages):
            document.new_page(600, 800)
        document.save(file := io.BytesIO())
    return file.getvalue()
