"""Makes PDFs, for tests and benchmarks."""

import io

import pypdf
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def pdf(*texts, password=None):
    """The bytes of a PDF with one text on each page."""
    writer = pypdf.PdfWriter()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    for text in texts:
        page = writer.add_blank_page(200, 200)
        page[NameObject("/Resources")][NameObject("/Font")] = DictionaryObject({NameObject("/F"): font})
        drawing = StreamObject()
        drawing.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(drawing)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    data = io.BytesIO()
    writer.write(data)
    return data.getvalue()
