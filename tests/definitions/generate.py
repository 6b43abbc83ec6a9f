"""Seeded random bake definitions, with the arguments and variables to print them with."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

# A function's name, its result and its parameters: s string, n number, i index, b bool,
# l list, m map, a anything.
SIGNATURES = """
    upper:s:s lower:s:s title:s:s trimspace:s:s chomp:s:s reverse:s:s sanitize:s:s basename:s:s
    dirname:s:s md5:s:s sha1:s:s sha256:s:s urlencode:s:s base64encode:s:s trim:s:ss
    trimprefix:s:ss trimsuffix:s:ss replace:s:sss substr:s:sii join:s:sl jsonencode:s:a
    coalesce:s:ss twice:s:s strlen:n:s length:n:l add:n:nn subtract:n:nn multiply:n:nn
    divide:n:nn modulo:n:nn negate:n:n absolute:n:n ceil:n:n floor:n:n int:n:n max:n:nn min:n:nnn
    signum:n:i pow:n:ii indexof:n:ls parseint:n:si contains:b:ls equal:b:aa notequal:b:aa
    and:b:bb or:b:bb not:b:b lessthan:b:nn greaterthanorequalto:b:nn hasindex:b:li can:b:a
    sethaselement:b:ls split:l:ss concat:l:ll compact:l:l distinct:l:l sort:l:l flatten:l:l
    reverselist:l:l slice:l:lii chunklist:l:li keys:l:m values:l:m range:l:i range:l:iii
    coalescelist:l:ll setunion:l:ll setintersection:l:ll setsubtract:l:ll setproduct:l:ll
    setsymmetricdifference:l:ll merge:m:mm zipmap:m:ll element:a:li lookup:a:msa index:a:li
    try:a:aa coalesce:a:aa
"""
FUNCTIONS = [tuple(signature.split(":")) for signature in SIGNATURES.split()]

WORDS = ["", "a", "b", "ab", "a,b", " x y ", "1", "10", "true", "é", "a/b/", "$${x}", "l\\n", "<&>"]
NUMBERS = ["0", "1", "2", "3", "7", "-1", "0.5", "2.25", "0.1", "1e3", "1234567", "1e30"]
VERBS = ["%s", "%v", "%q", "%5s", "%-4v|", "%#v", "%d", "%04d", "%+x", "%.2f", "%e", "%g", "%t"]
PATTERNS = ["a", "[a-z]+", "(.)(b)?", "\\\\d", "^\\\\s*", "(?P<n>\\\\w)", "x*", "b$"]
VERSIONS = ["1", "1.2", "1.2.3", "v2.0.0", "0.2.5", "0.0.3", "1.3.0-rc.1"]
TYPES = ["string", "number", "list(string)", "set(string)", "map(string)", "list(any)"]

ENTRIES = {
    "tags": ["app:1", "app:2", "", "other"],
    "platforms": ["linux/amd64", "linux/arm64", "linux/arm/v7,linux/386"],
    "annotations": ["a=1", "index:b=2", "c=$${x}"],
    "cache-from": ["user/app", "x,y", "type=local,src=c", "type=gha", ""],
    "cache-to": ["type=inline", "type=local,dest=c", "type=registry,ref=r,mode=max"],
    "output": ["out", "type=docker", "type=image,push=false", "type=registry", "type=oci,dest=o"],
    "attest": ["type=sbom", "type=provenance,mode=max", "type=sbom,disabled=true"],
    "secret": ["id=a,env=A", "id=a,env=B", "id=b,type=env,src=B"],
    "entitlements": ["network.host", "security.insecure"],
    "no-cache-filter": ["one", "two"],
    "ulimits": ["nofile=1:2", "nproc=5"],
}
SCALARS = {
    "context": [".", "./app/", "../x", "cwd://sub", "https://example.test/r.git"],
    "dockerfile": ["Dockerfile", "", "sub/x.Dockerfile"],
    "target": ["build", ""],
    "network": ["host", "none"],
    "shm-size": ["64m"],
    "no-cache": ["true", "false"],
    "pull": ["true", "false"],
}
# buildx applies the keys of `--set` in a random order, so none of these meets `output`.
FLAGS = ["--no-cache", "--pull", "--sbom=true", "--provenance=mode=min", "--check", "--var=S=v"]
SET_KEYS = {"platforms": "platform", "secret": "secrets"}


@dataclass
class Case:
    files: dict[str, str]
    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)


class Generator(Random):
    def some(self, make: Callable[[], str]) -> list[str]:
        return [make() for _ in range(self.randint(0, 3))]

    def quoted(self, texts: Sequence[str]) -> str:
        return f'"{self.choice(texts)}"'

    def expression(self, kind: str, depth: int) -> str:
        """An expression that nearly always has the type `kind`."""
        if kind == "a" or self.random() < 0.03:
            kind = self.choice("ssnblm")
        if depth == 0 or kind == "i" or self.random() < 0.2:
            return self.leaf(kind)
        if self.random() < 0.5:
            name, _, parameters = self.choice([f for f in FUNCTIONS if f[1] in (kind, "a")])
            return f"{name}({', '.join(self.expression(p, depth - 1) for p in parameters)})"
        pieces = self.choice([*self.forms(kind), f"(«b» ? «{kind}» : «{kind}»)"]).split("«")
        return pieces[0] + "".join(self.expression(p[0], depth - 1) + p[2:] for p in pieces[1:])

    def leaf(self, kind: str) -> str:
        words = self.some(lambda: self.quoted(WORDS))
        pairs = (f"{self.choice('abc')} = {word}" for word in words)
        return self.choice(
            {
                "s": [self.quoted(WORDS), self.quoted(WORDS), "S"],
                "n": [self.choice(NUMBERS), self.choice(NUMBERS), "N"],
                "i": [str(self.randint(-1, 4))],
                "b": ["true", "false", "B"],
                "l": [f"[{', '.join(words)}]", "L"],
                "m": [f"{{{', '.join(pairs)}}}", "M"],
            }[kind]
        )

    def forms(self, kind: str) -> list[str]:
        """Ways to write a value of the type `kind`, with «k» for a part of the type k."""
        pattern, verb = self.quoted(PATTERNS), self.quoted(VERBS)
        bound = self.choice(["", "=", "!=", ">", "<=", "~", "^"]) + self.choice(VERSIONS)
        return {
            "s": [
                '"a${«s»}-${«n»}"',
                '"%{ if «b» } y %{~ else ~} n %{ endif }"',
                '"%{ for k, v in «m» }${k}=${v};%{ endfor }"',
                "(<<-EOT\n    a ${«s» ~}\n      b\n\n    EOT\n)",
                f"format({verb}, «a»)",
                f'regex_replace(«s», {pattern}, "[$0]")',
                "«l»[«i»]",
                "«m».a",
            ],
            "n": [f"(«n» {self.choice('+-*/%')} «n» {self.choice('+-*')} «n»)", "(-«n»)"],
            "b": [
                f"(«n» {self.choice(['<', '<=', '>', '>='])} «n»)",
                "(«a» == «a»)",
                "(«b» && !«b» || «b»)",
                f'semvercmp({self.quoted(VERSIONS)}, "{bound}")',
            ],
            "l": [
                "[«a», «a»]",
                "[for v in «l» : v if «b»]",
                '[for k, v in «m» : "${k}${v}"]',
                "[«m», «m»][*].a",
                f"regexall({pattern}, «s»)",
                f"formatlist({verb}, «l»)",
                f"convert(«l», {self.choice(TYPES)})",
            ],
            "m": [
                "{ a = «a», («s») = «a» }",
                "{ for i, v in «l» : v => i... }",
                "jsondecode(jsonencode(«m»))",
                "convert(«m», map(string))",
            ],
        }[kind]

    def attributes(self, earlier: list[str]) -> dict[str, object]:
        found: dict[str, object] = {}
        for name in self.sample(sorted(ENTRIES), self.randint(0, 4)):
            entries = self.choices(ENTRIES[name], k=self.randint(0, 3))
            # buildx drops repeated caches in place, which lets an heir overwrite the list.
            found[name] = list(dict.fromkeys(entries)) if name == "cache-from" else entries
        for name in self.sample(sorted(SCALARS), self.randint(0, 2)):
            found[name] = self.choice(SCALARS[name])
        for name in self.sample(["args", "labels"], self.randint(0, 2)):
            found[name] = {key: self.choice([None, "x", 1, True]) for key in self.sample("ABC", 2)}
        if earlier and self.random() < 0.6:
            found["inherits"] = self.sample(earlier, min(len(earlier), self.randint(1, 2)))
            # In buildx, the caches that one heir adds can turn up in another's list.
            if len(earlier) > 1:
                found.pop("cache-from", None)
        if earlier and self.random() < 0.2:
            found["contexts"] = {"base": self.choice([f"target:{self.choice(earlier)}", "dir", ""])}
        return found

    def arguments(self, names: list[str], inherits: bool) -> list[str]:
        arguments = self.sample([*names, "all", "t*", "grid"], self.randint(1, 2))
        arguments += self.sample(FLAGS, self.randint(0, 2))
        keys = sorted({*ENTRIES, *SCALARS} - {"ulimits", "no-cache-filter", "network"})
        for key in self.sample(keys, self.randint(0, 2)):
            value = self.choice({**ENTRIES, **SCALARS}[key])
            append = "+" if key in ENTRIES and self.random() < 0.4 else ""
            # In buildx, appending to an inherited list can change that of the ancestor too.
            pattern = "probe" if append and inherits else self.choice([*names, "*", "t[01]"])
            arguments.append(f"--set={pattern}.{SET_KEYS.get(key, key)}{append}={value}")
        if not any(".output" in argument for argument in arguments):
            arguments += self.choice([[], [], ["--push"], ["--load"]])
        return arguments

    def case(self) -> Case:
        names = [f"t{index}" for index in range(self.randint(1, 4))]
        blocks = [block(name, self.attributes(names[:at])) for at, name in enumerate(names)]
        probes = (
            f'    P{index} = try(jsonencode({self.expression("a", 3)}), "fails")\n'
            for index in range(12)
        )
        blocks.append(f'target "probe" {{\n  args = {{\n{"".join(probes)}  }}\n}}\n')
        members = json.dumps(self.sample([*names, "grid"], 2))
        files = {"docker-bake.hcl": PREAMBLE + f'group "all" {{ targets = {members} }}\n'}
        files["docker-bake.hcl"] += "".join(blocks)
        if self.random() < 0.4:
            override = {"target": {self.choice(names): self.attributes([])}}
            files["docker-bake.override.json"] = json.dumps(override)
        values = {"S": "from env", "N": "0.1", "B": "0", "L": 'p,"q,r"', "M_JSON": '{"a": 5}'}
        variables = dict(self.sample(sorted(values.items()), self.randint(0, 2)))
        arguments = self.arguments(names, inherits="inherits" in "".join(blocks))
        return Case(files, ["probe", *arguments], variables)


# buildx takes the second mention of a type in `convert` for a cycle, unless it is a variable too.
PREAMBLE = """
string = 0
number = 0
any    = 0
variable "S" { default = "s" }
variable "N" { default = 4 }
variable "B" { default = true }
variable "L" {
  type    = list(string)
  default = ["b", "a", "b"]
}
variable "M" {
  type    = map(string)
  default = { a = "x", c = 1 }
}
function "twice" {
  params = [text]
  result = "${text}${text}"
}
target "grid" {
  name     = "grid-${x}-${sanitize(y)}"
  matrix   = { x = [1, 2], y = distinct(L) }
  inherits = ["t0"]
  args     = { A = x, C = y }
}
"""


def block(name: str, attributes: dict[str, object]) -> str:
    lines = (f"  {key} = {json.dumps(value)}\n" for key, value in attributes.items())
    return f'target "{name}" {{\n{"".join(lines)}}}\n'
