"""Small files, built byte by byte so that no binary file is checked in."""

import io
import zipfile

PICTURE = object()


def pdf(*pages):
    """A PDF with the given text on each page. ``PICTURE`` makes a page like a scan's."""
    font = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>".encode(), font]
    for page in pages:
        if page is PICTURE:
            stream = b"q 500 0 0 700 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI Q"
        else:
            stream = (
                "BT /F 11 Tf 14 TL 50 750 Td " + "".join(f"({line})'" for line in page.split("\n")) + " ET"
            ).encode()
        layout = "/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R{layout}/Contents {len(objects) + 2} 0 R>>".encode())
        objects.append(b"<</Length %d>>stream\n%s\nendstream" % (len(stream), stream))
    data, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    return data + b"xref\n0 %d\n%strailer<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF" % (
        size,
        table,
        size,
        len(data),
    )


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def links(**targets):
    """An Office file's list of references, each with its kind for an id."""
    items = (f'<Relationship Id="{kind}" Type="x/{kind.rstrip("12")}" Target="{to}"/>' for kind, to in targets.items())
    return f"<Relationships>{''.join(items)}</Relationships>"


def docx(body, namespace="http://schemas.openxmlformats.org/wordprocessingml/2006/main", **parts):
    """``parts`` has the content of others, such as styles, numbering and footnotes."""
    contents = {"document": f"<body>{body}</body>", **parts}
    start = f'<root xmlns="{namespace}" xmlns:w="{namespace}">'
    files = {f"word/{name}.xml": f"{start}{content}</root>" for name, content in contents.items()}
    return zipped({**files, "word/_rels/document.xml.rels": links(**{name: f"{name}.xml" for name in parts})})
