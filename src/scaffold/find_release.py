"""Downloads the source distribution of argv[1]==argv[2] to argv[3], and prints its address.

pip's own finder does it, so that its indexes, certificates and credentials all apply. No command
of pip will do, as each runs the release's setup.py to learn its metadata.
"""

import hashlib
import importlib
import json
import sys

name, wanted, destination = sys.argv[1:]
command = importlib.import_module("pip._internal.commands").create_command("download")
parse = importlib.import_module("pip._vendor.packaging.version").parse
options, _ = command.parse_args(["--no-binary", ":all:", "--no-cache-dir", "--no-input"])
session = command._build_session(options)
finder = command._build_package_finder(options, session, ignore_requires_python=True)
found = [each for each in finder.find_all_candidates(name) if each.link.ext == ".tar.gz"]
link = next((each.link for each in found if each.version == parse(wanted)), None)
if link is None:
    print(json.dumps({"versions": list(map(str, sorted({each.version for each in found})))}))
    sys.exit()

digest = hashlib.new(link.hash_name or "sha256")
headers = {"Accept-Encoding": "identity"}
with session.get(link.url_without_fragment, headers=headers, stream=True) as response:
    if not response.ok:
        sys.exit(f"the index answers {response.status_code} for {link.filename}")
    with open(destination, "wb") as file:
        while chunk := response.raw.read(1 << 16):
            digest.update(chunk)
            file.write(chunk)
if link.hash and link.hash != digest.hexdigest():
    sys.exit(f"{link.filename} does not have the digest that the index gives")
print(json.dumps({"url": link.url_without_fragment}))
