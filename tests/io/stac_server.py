"""A STAC API over a folder, at /BEHAVIOUR/FOLDER, whose items.json is the collection `l2a`.

Assets are at /files/PATH, and at /signed/PATH for those who give the text of the file `token` as `sig`.
/log gives what was asked for since it was last read.
"""

import json
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

from tests.io.server import Handler

PAGE = 2
log, asked = [], Counter()


class StacHandler(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        behaviour, *parts = url.path.strip("/").split("/")
        if behaviour == "log":
            entries, log[:] = log[:], []
            return self.send_json(entries)
        query = dict(parse_qsl(url.query))
        if self.command == "POST":
            query |= json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        log.append({"method": self.command, "path": url.path, "range": self.headers["Range"], "query": query})
        if behaviour == "signed" and query.get("sig") != Path(sys.argv[1], "token").read_text():
            return self.send_error(403)
        if behaviour in ("files", "signed"):
            path = Path(sys.argv[1], *parts)
            return self.send_range(path.read_bytes()) if path.is_file() else self.send_error(404)
        asked[behaviour] += 1
        if behaviour == "down" or (behaviour == "flaky" and asked[behaviour] % 2):
            return self.send_error(503)
        if behaviour == "private" and query.get("token") != "sesame":
            return self.send_error(403)
        self.answer(behaviour, parts[0], "/".join(parts[1:]), query)

    do_HEAD = do_POST = do_GET

    def answer(self, behaviour, folder, route, query):
        host = f"http://127.0.0.1:{self.server.server_port}"
        root = f"{host}/{behaviour}/{folder}"
        methods = {"get": ["GET"], "features": []}.get(behaviour, ["GET", "POST"])
        if not route:
            links = [{"rel": "search", "href": f"{root}/search", "method": method} for method in methods]
            return self.send_json({"type": "Catalog", "links": links})
        if route == "collections/l2a":
            return self.send_json({"type": "Collection", "id": "l2a"})
        if route != "collections/l2a/items" and (route != "search" or self.command not in methods):
            return self.send_error(404)
        items = json.loads(Path(sys.argv[1], folder, "items.json").read_text())["features"]
        items, start = [item for item in items if fits(item, query)], int(query.get("from", 0))
        for asset in (asset for item in items for asset in item["assets"].values()):
            asset["href"] = f"{host}/files/{folder}/{asset['href']}"
        link = {"rel": "next", "href": f"{root}/{route}", "method": self.command}
        if self.command == "POST":
            link |= {"body": {"from": start + PAGE}, "merge": True}
        else:
            link["href"] += "?" + urlencode(query | {"from": start + PAGE})
        links = [link] * (start + PAGE < len(items))
        self.send_json({"type": "FeatureCollection", "features": items[start : start + PAGE], "links": links})

    def send_json(self, document):
        self.send_range(json.dumps(document).encode())


def fits(item, query):
    bbox = query.get("bbox", "-180,-90,180,90")
    west, south, east, north = map(float, bbox.split(",") if isinstance(bbox, str) else bbox)
    left, bottom, right, top = item["bbox"]
    start, end = query.get("datetime", "0/9").split("/")
    overlaps = left <= east and right >= west and bottom <= north and top >= south
    return overlaps and start <= item["properties"]["datetime"] <= end


@contextmanager
def serving(folder):
    """The address of a server in a process of its own."""
    command = [sys.executable, "-m", "tests.io.stac_server", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.terminate()


def requests_to(address):
    with build_opener(ProxyHandler({})).open(f"{address}/log") as answer:
        return json.load(answer)


def fetches_per_block(requests, folder):
    """For each full-resolution TIFF block of the files that were read, how many times its bytes were sent."""
    import rasterio

    spans = {}
    for request in requests:
        if request["method"] == "GET" and request["range"]:
            first, last = map(int, request["range"].removeprefix("bytes=").split("-"))
            spans.setdefault(request["path"].removeprefix("/files/"), []).append((first, last + 1))
    times = []
    for name, sent in spans.items():
        with rasterio.open(Path(folder, name)) as tiff:
            for (row, col), _ in tiff.block_windows(1):
                start, size = (
                    int(tiff.get_tag_item(f"BLOCK_{tag}_{col}_{row}", "TIFF", 1))
                    for tag in ("OFFSET", "SIZE")
                )
                times.append(sum(max(min(b, start + size) - max(a, start), 0) for a, b in sent) / size)
    return times


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), StacHandler)
    print(server.server_port, flush=True)
    server.serve_forever()
