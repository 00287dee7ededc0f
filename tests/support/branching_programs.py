"""Random Python programs in which one line, and no other, sends the last rank another way than its peers."""

import itertools
import random
from unittest.mock import MagicMock

from harness import watch_each

ODD_RANK = 2
MARK = "  # parts"
OPENING = """import torch
import torch.distributed as dist

dist.init_process_group("gloo")
odd = dist.get_rank() == 2
"""
CALLS = ["dist.all_reduce(torch.ones({}))", "dist.broadcast(torch.ones({}), 0)", "dist.reduce(torch.ones({}), 0)"]


def indented(lines):
    return [f"    {line}" for line in lines]


class Generator:
    """Every function gets `step`, so that conditions which are equal on all ranks can still vary."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count(1)
        self.functions = []

    def call(self):
        return self.random.choice(CALLS).format(next(self.numbers))

    def function(self, body):
        name = f"part{next(self.numbers)}"
        self.functions += [f"def {name}(step):", *indented(body), ""]
        return f"{name}(step)"

    def common_test(self):
        return self.random.choice(["step % 2 == 0", "step >= 0", "step > 0", "step < 0", "step != 1 and step < 9"])

    def block(self, depth):
        return [line for _ in range(self.random.randint(1, 2)) for line in self.statement(depth)]

    def statement(self, depth):
        if depth == 0:
            return [self.call()]
        inner = lambda: self.block(depth - 1)  # noqa: E731
        return self.random.choice(
            [
                lambda: [self.call()],
                lambda: [self.call()],
                lambda: [f"if {self.common_test()}:", "    str(step)"],
                lambda: ["for _ in range(3):", "    str(step)"],
                lambda: [f"if {self.common_test()}:", *indented(inner())],
                lambda: [f"if {self.common_test()}:", *indented(inner()), "else:", *indented(inner())],
                lambda: ["for _ in range(2):", *indented(inner())],
                lambda: ["with torch.no_grad():", *indented(inner())],
                lambda: ["try:", *indented(inner()), "finally:", "    str(step)"],
                lambda: [self.function(inner())],
            ]
        )()

    def fault(self):
        when = self.random.choice(["odd", "odd and step == 1", "odd and step > 0"])
        count = self.random.choice([f"2 + bool({when})", f"3 - bool({when})", f"int(not ({when}))"])
        body = lambda: self.block(1)  # noqa: E731
        leave = lambda word: [f"if {when}:{MARK}", f"    {word}"]  # noqa: E731
        return self.random.choice(
            [
                lambda: [f"if {when}:{MARK}", *indented(body())],
                lambda: [f"if not ({when}):{MARK}", *indented(body())],
                lambda: [f"if {when}:{MARK}", *indented(body()), "else:", *indented(body())],
                lambda: [self.function([*leave("return"), *body()])],
                lambda: [self.function([*body(), *leave("return"), *body()])],
                lambda: ["for _ in range(2):", *indented([*body(), *leave("continue"), *body()])],
                lambda: ["for _ in range(2):", *indented([*leave("continue"), *body()])],
                lambda: ["for _ in range(3):", *indented([*body(), *leave("break")])],
                lambda: [f"for _ in range({count}):{MARK}", *indented(body())],
                lambda: ["done = 0", f"while done < {count}:{MARK}", *indented([*body(), "done += 1"])],
                lambda: [f"[{self.function(body())} for _ in range({count})]{MARK}"],
                lambda: [f"list({self.function(body())} for _ in range({count})){MARK}"],
                lambda: [f"({when}) or {self.function(body())}{MARK}"],
                lambda: [f"{self.call()} if {when} else {self.call()}{MARK}"],
            ]
        )()

    def around(self, lines):
        return self.random.choice(
            [
                lambda: [*self.block(1), *lines],
                lambda: [*lines, *self.block(1)],
                lambda: [self.function(lines)],
                lambda: ["if step >= 0:", *indented([self.call(), *lines])],
                lambda: ["with torch.no_grad():", *indented(lines)],
            ]
        )()

    def source(self):
        lines = self.fault()
        for _ in range(self.random.randint(0, 3)):
            lines = self.around(lines)
        loop = ["for step in range(3):", *indented([*self.block(2), *lines, *self.block(1), self.call()])]
        main = ["def main():", *indented([*loop, "dist.barrier()"]), "", "main()", "dist.destroy_process_group()"]
        return "\n".join([OPENING, *self.functions, *main, ""])


def calls_made(source, rank):
    """Without PyTorch, to pass over a program whose fault makes no difference."""
    torch, dist = MagicMock(ones=int), MagicMock(get_rank=lambda: rank)
    exec(source.split("\n", 2)[2], {"torch": torch, "dist": dist})
    return dist.method_calls


def faulty_programs(first_seed):
    """Yields a seed, a source and the line at which its ranks part."""
    for seed in itertools.count(first_seed):
        source = Generator(seed).source()
        if calls_made(source, 0) != calls_made(source, ODD_RANK):
            yield seed, source, next(n for n, line in enumerate(source.splitlines(), 1) if line.endswith(MARK))


def judge(folder, count, first_seed=0, **options):
    """Runs that many programs. Returns how many had their branch named, and the sources that had a wrong one alone."""
    programs = list(itertools.islice(faulty_programs(first_seed), count))
    for seed, source, _ in programs:
        (folder / f"program{seed}.py").write_text(source)
    outcomes = {}
    for start in range(0, count, 20):
        codes = {f"program{seed}": "collective-mismatch" for seed, _, _ in programs[start : start + 20]}
        outcomes |= watch_each(folder, folder / "{}.py", codes, **options)
    named, wrong = 0, []
    for seed, source, line in programs:
        shown = [number for _, number in outcomes[f"program{seed}"].lines("branch")]
        assert len(shown) <= 2
        named += line in shown
        if len(shown) == 1 and shown != [line]:
            wrong.append(source)
        print(f"program{seed}: parts at {line}, shown {shown}")
    return named, wrong
