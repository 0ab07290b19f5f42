"""Layouts for tests that need no guest: a stand-in for auditctl, for a few syscalls."""

from auditperf.core.arch import X86_64
from auditperf.rulefile import names, reader
from auditperf.rulefile.in_kernel import (
    CLASSES,
    NUMBERS,
    PERMS,
    Field,
    LoadedRules,
    Rule,
    bits,
)
from auditperf.rulefile.reader import Remark

B64 = {"read": 0, "open": 2, "chmod": 90, "kill": 62, "tkill": 200, "unlink": 87, "futex": 202}
B64 |= {"execve": 59, "openat": 257, "readlink": 89, "pread": 17, "newfstatat": 262}
B32 = {"read": 3, "open": 5, "chmod": 15, "kill": 37, "tkill": 238, "unlink": 10, "readlink": 85}
TABLES = {"b64": B64, "b32": B32}
MEMBERS = {"a": ["chmod"], "r": ["readlink"], "w": ["unlink"], "signal": ["kill", "tkill"]}
MASKS = {(arch, kind): bits(TABLES[arch][n] for n in MEMBERS[kind]) for arch, kind in CLASSES}
EVERY = (1 << NUMBERS) - 1


def _value(name, text):
    if name == "perm":
        return sum(PERMS[letter] for letter in text)
    if name == "arch":
        return X86_64.audit_arches.get(text, 0)
    return int(text) % 2**32 if text.lstrip("-").isdecimal() else text


def _mask(words, table):
    mask = 0
    for word in words:
        number = int(word) if word.isdecimal() else None if word == "all" else table[word]
        expanded = [MASKS[key] for key, bit in CLASSES.items() if bit == number]
        mask |= EVERY if number is None else expanded[0] if expanded else 1 << number
    return mask if words else EVERY


def _rule(line, directories):
    options, fields = dict(line.options), []
    if "-w" in options:
        path = options["-w"].rstrip("/")
        fields.append(Field("dir" if path in directories else "path", "=", path))
    for option, text in line.options:
        if option == "-F" and not text.startswith("key="):
            name, sign, value = names.FIELD.fullmatch(text).groups()
            fields.append(Field(name, sign, _value(name, value)))
    if "-w" in options or "-p" in options:
        fields.append(Field("perm", "=", _value("perm", options.get("-p", "rwxa"))))
    if keys := reader.keys(line.options):
        fields.append(Field("key", "=", "\1".join(keys)))
    words = [word for option, text in line.options if option == "-S" for word in text.split(",")]
    mask = _mask(words, B32 if "arch=b32" in line.text else B64)
    walked = reader.list_of(line) == "exit" and all(field.name != "path" for field in fields)
    return Rule(line, walked, "never" in line.text, tuple(fields), mask)


def layout(rules):
    directories, held, rejected = names.to_create(rules).directories, {}, []
    for line in rules.lines:
        try:
            rule = _rule(line, directories)
        except KeyError:
            rejected.append(Remark(line, "Syscall name unknown"))
            continue
        if held.setdefault((rule.never, rule.fields, rule.mask), rule) is not rule:
            rejected.append(Remark(line, "Error sending add rule data request (Rule exists)"))
    by_line = {rule.line: rule for rule in held.values()}
    ordered = [by_line[line] for line in reader.kernel_order(list(by_line))]
    known = {arch: {n: name for name, n in table.items()} for arch, table in TABLES.items()}
    return LoadedRules(ordered, {}, tuple(rejected), MASKS, known)


def of(*lines):
    return layout(reader.from_text("a", "\n".join(lines)))
