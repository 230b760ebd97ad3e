import pytest

from seqrec_dist.core.storage import Location, read_versioned
from seqrec_dist.errors import UserError


def test_a_failed_write_leaves_the_old_content_and_no_draft(tmp_path):
    file = Location.parse(tmp_path / "a.json")
    file.write("old")
    with pytest.raises(FileNotFoundError):
        Location.parse(tmp_path / "missing").copy_to(file)
    assert [child.read() for child in file.parent.children()] == [b"old"]


def test_a_file_of_a_later_release_is_refused(tmp_path):
    file = Location.parse(tmp_path / "index.json")
    file.write_json({"format_version": 2})
    with pytest.raises(UserError, match="Upgrade"):
        read_versioned(file, newest=1)


@pytest.mark.parametrize("password", ["secret", "secret/more", "/secret", "12/secret", "secret?a#b"])
def test_a_password_in_a_uri_is_refused_without_being_shown(password):
    with pytest.raises(UserError, match="password") as error:
        Location.parse(f"s3://key:{password}@bucket/run")
    assert "secret" not in str(error.value)


def test_an_anonymous_uri_keeps_its_user_out_of_the_buckets_name():
    file = Location.parse("gs://anonymous@bucket/run?scheme=http") / "a@b"
    assert (file.path, str(file)) == ("bucket/run/a@b", "gs://anonymous@bucket/run/a@b?scheme=http")
