"""Seeded random Compose projects: several files, with interpolation, `extends` and `include`."""

import json
from random import Random

from generate import Case

TEXTS = ["a", "", "x y", "é", "$$A", "$A", "${B}", "${C:-c}", "${E-e}", "${E:-${A}}", "${A:+yes}"]
SCALARS = [*map(json.dumps, TEXTS), "1", "1.50", "true", "0x10", "1e3", "null"]
ASSIGNMENTS = ["A=file", "export B='${A} b'", 'B="${A}\\tb" # why', "C=c #d", "E=", "D: d", "# no"]

LISTS = {
    "tags": ["app:1", "app:${A:-2}", "other"],
    "platforms": ["linux/amd64", "linux/arm64"],
    "cache_from": ["user/app", "type=local,src=c"],
    "cache_to": ["type=inline", "type=local,dest=c"],
    "secrets": ["token", "key"],
    "entitlements": ["network.host"],
}
CHOICES: dict[str, list[object]] = {
    "context": [".", "./app", "../x", "https://example.test/r.git#v1"],
    "dockerfile": ["Dockerfile", "sub/${A:-x}.Dockerfile"],
    "target": ["build", "${D}"],
    "network": ["host", "none"],
    "shm_size": ["64m", "1gb", 1536],
    "no_cache": [True, False, "true"],
    "pull": [True, False],
    "sbom": [True, "generator=scan"],
    "provenance": [False, "mode=max"],
    "extra_hosts": [["h:10.0.0.1"], ["h=10.0.0.2", "i=::1"], {"h": "10.0.0.3"}],
    # buildx puts several limits in a random order.
    "ulimits": [{"nofile": {"soft": 1, "hard": 2}}, {"nofile": {"soft": 5, "hard": 5}}],
    "additional_contexts": [{"base": "./base"}, ["base=docker-image://b", "more=more"]],
}
EXTENSION: dict[str, list[object]] = {
    "tags": ["bake:1", ["bake:2", "app:1"]],
    "platforms": ["linux/386", ["linux/arm64"]],
    "cache-from": ["type=gha", ["user/app"]],
    "output": ["type=docker", ["out"]],
    "no-cache-filter": ["one", ["one", "two"]],
    "contexts": [{"base": "dir", "own": "./own"}],
    "pull": [True, False],
    "no-cache": [True, False],
}
SECRETS = "secrets: {token: {environment: TOKEN}, key: {file: ./compose.yaml}}\n"


class ComposeGenerator(Random):
    def assignments(self) -> str:
        """Arguments, labels or variables, in either of their forms."""
        names = self.sample("ABCDE", self.randint(0, 3))
        if self.random() < 0.5:
            return "{" + ", ".join(f"{name}: {self.choice(SCALARS)}" for name in names) + "}"
        return json.dumps([self.choice([name, f"{name}={self.choice(TEXTS)}"]) for name in names])

    def build(self, is_override: bool) -> str:
        if self.random() < 0.1:
            return json.dumps(self.choice(CHOICES["context"]))
        keys = {
            key: self.assignments() for key in self.sample(["args", "labels"], self.randint(0, 2))
        }
        for key in self.sample(sorted(LISTS), self.randint(0, 2)):
            keys[key] = json.dumps(self.sample(LISTS[key], self.randint(0, len(LISTS[key]))))
        for key in self.sample(sorted(CHOICES), self.randint(0, 3)):
            keys[key] = json.dumps(self.choice(CHOICES[key]))
        if self.random() < 0.3:
            chosen = self.sample(sorted(EXTENSION), self.randint(1, 2))
            keys["x-bake"] = json.dumps({key: self.choice(EXTENSION[key]) for key in chosen})
        tags = ["", "", "", "", "!reset ", "!override "] if is_override else [""]
        return "".join(f"\n      {k}: {self.choice(tags)}{v}" for k, v in keys.items()) or "{}"

    def service(self, name: str, bases: list[str], is_override: bool = False) -> str:
        keys = {"build": self.build(is_override)}
        optional = {
            "image": json.dumps(self.choice(["image:1", "image:${A:-none}"])),
            "environment": self.assignments(),
            "env_file": self.choice(["own.env", "[{path: absent.env, required: false}]"]),
            "profiles": "[dev]",
        }
        keys |= self.sample(sorted(optional.items()), self.randint(0, 4))
        if bases and self.random() < 0.4:
            keys["extends"] = self.choice(bases)
        return f"  {name}:\n" + "".join(f"    {key}: {value}\n" for key, value in keys.items())

    def variables(self) -> str:
        return "\n".join(self.sample(ASSIGNMENTS, self.randint(0, 4)))

    def case(self) -> Case:
        names = ["one", "two", "v1.2"][: self.randint(1, 3)]
        outside = "{file: lib/base.yaml, service: base}"
        services = (self.service(name, [outside, *names[:at]]) for at, name in enumerate(names))
        files = {
            "compose.yaml": SECRETS + "services:\n" + "".join(services),
            "lib/base.yaml": "services:\n" + self.service("base", []),
            ".env": self.variables(),
            "own.env": self.variables(),
            "lib/own.env": self.variables(),
        }
        if self.random() < 0.3:
            files["compose.yaml"] += "include: [lib/more.yaml]\n"
            files["lib/more.yaml"] = "services:\n" + self.service("more", [])
            files["lib/.env"] = self.variables()
        if self.random() < 0.5:
            override = self.service(self.choice(names), [], is_override=True)
            files["docker-compose.yml"] = "services:\n" + override
        if self.random() < 0.2:
            files["docker-bake.hcl"] = 'target "one" {\n  args = { A = "hcl" }\n  tags = ["t"]\n}\n'
        outer = {"A": "outer", "C": "", "D": "deep"}
        return Case(files, [], dict(self.sample(sorted(outer.items()), self.randint(0, 2))))
