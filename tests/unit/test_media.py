import pytest

from fleet import Document, FleetError, Image
from fleet.core import codec, media
from tests.support.media import pdf, picture


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_pictures_type_comes_from_its_bytes_and_not_its_name(kind, tmp_path):
    (path := tmp_path / "shot.png").write_bytes(picture(kind=kind))
    assert Image(path).block["source"] == {
        "type": "bytes",
        "media_type": f"image/{kind.lower()}",
        "data": path.read_bytes(),
    }


def test_stored_bytes_are_not_base64():
    content = media.as_content(["Read", Document(data := pdf())])
    assert data in codec.pack(content) and codec.unpack(codec.pack(content)) == content


def test_the_bound_on_tokens_follows_pixels_and_pages_and_not_bytes():
    padded = Image(picture() + bytes(2**20)).block
    assert media.size_of([{"type": "tool_result", "tool_use_id": "a", "content": [padded]}]) < 2000
    assert 1000 * 1000 / 750 < media.size_of([Image(picture(1000, 1000)).block]) < 5200
    assert Document(pdf(30)).block["tokens"] == 30 * Document(pdf()).block["tokens"]
    assert media.size_of("é" * 100) >= 200


def test_a_list_mixes_text_data_and_media(tmp_path):
    (path := tmp_path / "notes.md").write_text("# Tides")
    value = ["Look", " ", {"n": 1}, Image(picture()), Document(path)]
    assert media.has_media(value) and not media.has_media(["Look"])
    assert media.describe(media.as_content(value)) == 'Look\n{"n":1}\n[image/png, 1 kB]\n[notes.md, text/plain, 1 kB]'


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Image(b""), "is empty"),
        (lambda: Image(picture(kind="BMP")), "not PNG, JPEG, GIF or WebP"),
        (lambda: Image(picture() + bytes(4 * 2**20)), "too large: the limit is 3.75 MiB"),
        (lambda: Image(picture(8001, 1)), "over 8,000 pixels"),
        (lambda: Image("no-such.png"), "Cannot read 'no-such.png'"),
        (lambda: Document(picture()), "neither a PDF nor UTF-8"),
        (lambda: Document(pdf()[:100]), "damaged"),
        (lambda: Document(pdf(601)), "601 pages"),
    ],
)
def test_a_file_that_no_model_would_take_is_refused_at_once(make, message):
    with pytest.raises(FleetError, match=message):
        make()
