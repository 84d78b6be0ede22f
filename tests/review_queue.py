"""Fills a server's review queue."""

from support import wait_for


def keep(server, files):
    """Send images that the model rejects, wait until the queue holds them, and return their ids."""
    queue = server.admin.get("/admin/review").raise_for_status().json()
    ids = [image["id"] for one in queue["groups"] + queue["labelled"] for image in one["images"]]
    assert all(server.classify(content)["unknown"] for content in files)
    first = max(ids, default=0) + 1
    wait_for(lambda: server.admin.get(f"/admin/review/images/{first + len(files) - 1}").is_success)
    return [*range(first, first + len(files))]
