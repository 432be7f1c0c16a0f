"""Every output file appears whole, with the permissions of the one that it replaces."""

import errno
import os
import stat

import numpy as np
import pandas as pd
import pytest

import nept_gam
from nept_gam.writing import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links and pipes")


@pytest.fixture(scope="module")
def data():
    x, noise = np.random.default_rng(0).random((2, 60))
    return pd.DataFrame({"x": x, "y": x + noise}, [f"patient {j}" for j in range(60)])


@pytest.fixture(params=["model.gam", "fit.html", "out.parquet"])
def output(request, data, tmp_path):
    """A path in a folder of its own, and the call that writes it."""
    model = nept_gam.fit("y ~ 1", data)
    model.save(tmp_path / "small.gam")
    model = nept_gam.load(tmp_path / "small.gam")  # its report has no plots to draw
    data.to_parquet(tmp_path / "new.parquet")
    (tmp_path / "out").mkdir()
    path = tmp_path / "out" / request.param
    return path, {
        ".gam": model.save,
        ".html": model.report,
        ".parquet": lambda to: model.predict_to_parquet(tmp_path / "new.parquet", to, keep="x"),
    }[path.suffix]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_obeys_the_umask_and_an_old_one_keeps_its_mode(output):
    (path, write), mask = output, os.umask(0o027)
    try:
        write(path)
        assert mode(path) == 0o640
        for wanted in (0o600, 0o664):
            path.chmod(wanted)
            os.utime(path, (0, 0))
            write(path)
            assert mode(path) == wanted and path.stat().st_mtime > 0
    finally:
        os.umask(mask)


def test_a_full_disk_leaves_the_old_file(output):
    import resource

    (path, write), limits = output, resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_bytes(b"old")
    with pytest.raises(nept_gam.WriteError, match=path.name) as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
        try:
            write(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert isinstance(caught.value, OSError) and caught.value.errno == errno.EFBIG
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_a_link_is_followed(output):
    path, write = output
    (real := path.parent.parent / "real").write_bytes(b"old")
    path.symlink_to(real)
    write(path)
    assert path.is_symlink() and len(real.read_bytes()) > 300


def test_the_draft_of_a_private_file_is_private(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    with replacing(path):
        assert [mode(each) for each in tmp_path.iterdir()] == [0o600, 0o600]


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(path) as file:
            file.write(b"model")
        assert reader.read() == b"model" and path.is_fifo()


def test_a_report_names_rows_only_when_asked(data, tmp_path):
    spoiled = data.assign(y=data.y.mask(data.index == "patient 7", 90.0))
    model, path = nept_gam.fit("y ~ x", spoiled), tmp_path / "fit.html"
    shift = model.check().influence["shift"]["patient 7"]
    text = model.report(path).read_text("utf-8")
    assert "patient" not in text and f"1 row moves the fit by {shift:.1f} standard" in text
    assert "patient 7" in model.report(path, row_labels=True).read_text("utf-8")
