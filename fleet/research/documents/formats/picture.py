"""A picture as a file, which is read like a scanned PDF. A TIFF may have many pages."""

import io

from PIL import Image, ImageOps, ImageSequence

from fleet.research.documents.document import Unreadable
from fleet.research.documents.pdf import ocr
from fleet.research.documents.pdf.pages import Page, write
from fleet.research.documents.reading import Reading

MAX_PIXELS = 50_000_000


def read(data: bytes, out: Reading) -> None:
    if not ocr.available():
        raise Unreadable(f"it is a picture; {ocr.NEEDED}")
    picture, pages = Image.open(io.BytesIO(data)), []
    for number, frame in enumerate(ImageSequence.Iterator(picture) if picture.format == "TIFF" else [picture], 1):
        if frame.width * frame.height > MAX_PIXELS:
            raise Unreadable(f"it has more than {MAX_PIXELS // 10**6} million pixels")
        out.allowance.count_file()
        upright = ImageOps.exif_transpose(frame).convert("RGBA")
        paper = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        pages.append(Page(number, paper.height, ocr.recognise(paper, 1, f"page {number}", out)))
    write(pages, out)
