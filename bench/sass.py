"""Runs one block of a kernel from its sm_90 SASS, to count instructions and shared-memory bank conflicts without a GPU.

Only what decides branches and addresses is computed: integers, predicates, and the few floating-point instructions of
an integer division. Every other result is unknown. A branch on an unknown value goes the longer way, except into the
subroutine for a division's rare cases. A loop that depends on one raises CannotCount. Global memory holds
what the host uploaded, and nothing that another kernel would have written.
"""

import operator
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Lanes = Any  # an int64 array with 32 bits for each lane, or 0 and 1 for a predicate
WARP, WORD, INSTRUCTION_BYTES = 32, 0xFFFFFFFF, 16
ARGUMENT_OFFSET = 0x210  # in constant bank 0, after the block's and the grid's sizes
SHARED_WORDS = 2**16
MOST_INSTRUCTIONS = 5_000_000  # in one warp
LANE: Lanes = np.arange(WARP)
NONE: Lanes = np.zeros(WARP, bool)
ALL: Lanes = ~NONE
PREDICATE, REGISTER = re.compile(r"!?U?P[0-6T]$"), re.compile(r"U?R(\d+|Z)$")
COMPARISONS = {name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
LOGIC = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
SHARED_ACCESSES = ("LDS", "STS", "LDSM", "STSM", "LDGSTS", "ATOMS")


class CannotCount(Exception):
    pass


@dataclass
class Instruction:
    guard: str
    name: str
    modifiers: list[str]
    operands: list[str]
    text: str

    def width(self) -> int:
        """The bytes that each lane of a load or store moves."""
        bits = [int(m.lstrip("US")) for m in self.modifiers if re.fullmatch(r"[US]?(8|16|64|128)", m)]
        return 16 if self.name in ("LDSM", "STSM") else bits[0] // 8 if bits else 4


def parse(listing: str) -> dict[str, list[Instruction]]:
    """Each function in the output of `cuobjdump -sass`."""
    functions: dict[str, list[Instruction]] = {}
    for function in listing.split("Function : ")[1:]:
        code = functions[function[: function.index("\n")]] = []
        for text in re.findall(r"/\*[0-9a-f]{4,}\*/ +([^;]*?) *;", function):
            words = text.replace(".reuse", "").replace(",", " ").split()
            guard = words.pop(0)[1:] if text[0] == "@" else ""
            name, *modifiers = words[0].split(".")
            code.append(Instruction(guard, name, modifiers, words[1:], text))
    return functions


def signed(x: Lanes) -> Lanes:
    return (x & WORD ^ 2**31) - 2**31


def as_float(x: Lanes) -> Lanes:
    return (x & WORD).astype(np.uint32).view(np.float32)


def bits_of(x: Lanes) -> Lanes:
    return x.astype(np.float32).view(np.uint32).astype(np.int64)


def following(register: str, distance: int) -> str:
    return re.sub(r"\d+$", lambda number: str(int(number[0]) + distance), register)


def conflict_ways(addresses: Lanes, active: Lanes, width: int) -> int:
    """Lanes are served in groups that ask for 128 bytes. Different words of one bank take a turn each."""
    group = WARP * 4 // max(width, 4)
    words = np.unique((LANE // group * SHARED_WORDS + addresses // 4)[active])
    return int(np.bincount(words // SHARED_WORDS * 32 + words % 32).max(initial=1))


@dataclass
class Block:
    code: list[Instruction]
    constants: dict[int, bytes]  # by bank
    read_global: Callable[[int, int], bytes]
    number: int
    threads: int
    instructions: int = 0  # of all its warps
    worst_conflict: tuple[int, str] = (0, "")
    unjudged: set[str] = field(default_factory=set)  # shared accesses whose addresses are unknown
    shared: Lanes = field(default_factory=lambda: np.full(SHARED_WORDS, -1))  # -1 is unknown

    def run(self) -> "Block":
        """The warps take turns from one barrier to the next."""
        warps = [Warp(self, first).run() for first in range(0, self.threads, WARP)]
        with np.errstate(all="ignore"):
            while warps:
                warps = [warp for warp in warps if next(warp, False)]
        return self


def first_bank(blocks: int, threads: int, argument: bytes) -> bytes:
    return struct.pack("6I", threads, 1, 1, blocks, 1, 1).ljust(ARGUMENT_OFFSET, b"\0") + argument


class Warp:
    """Uniform registers and instructions are treated like the others."""

    def __init__(self, block: Block, first_thread: int) -> None:
        self.block, self.active = block, ALL
        self.doubt = NONE  # the lanes in which the present instruction has read an unknown value
        special = {"SR_TID.X": first_thread + LANE, "SR_LANEID": LANE, "SR_CTAID.X": block.number, "PT": 1, "UPT": 1}
        special |= dict.fromkeys(["RZ", "URZ", "SRZ", "SR_CgaCtaId", "SR_TID.Y", "SR_TID.Z", "SR_SWINHI"], 0)
        # Each has its values, and the lanes in which they are unknown.
        self.registers = {name: (value + 0 * LANE, NONE) for name, value in special.items()}

    def run(self) -> Iterator[bool]:
        """Of lanes that have diverged, those at the lowest address go first, unless they wait to reconverge."""
        code, places, alive = self.block.code, 0 * LANE, ALL
        members: dict[str, Lanes] = {}
        waiting: dict[str, Lanes] = {}
        for _ in range(MOST_INSTRUCTIONS):
            ready = alive
            for barrier, arrived in list(waiting.items()):
                if (members[barrier] & alive & ~arrived).any():
                    ready = ready & ~arrived
                else:
                    del waiting[barrier]
            if not alive.any():
                return
            if not ready.any():
                raise CannotCount("its lanes wait for each other")
            place = int(places[ready].min())
            here, instruction = ready & (places == place), code[place]
            self.block.instructions += 1
            places = places + here
            self.active, self.doubt = here, NONE
            name, operands = instruction.name, instruction.operands
            conditions = [instruction.guard] if instruction.guard else []
            if name in ("BRA", "BREAK", "EXIT"):
                conditions += filter(PREDICATE.match, operands)
            for condition in conditions:
                self.active = self.active & ((self.read(condition) == 1) | self.doubt)

            if name in ("BRA", "CALL", "RET", "BRX"):
                targets = self.targets(instruction, place, not (alive & ~here).any())
                places = np.where(self.active, targets, places)
            elif name == "EXIT":
                self.require_known(instruction)
                alive = alive & ~self.active
            elif name == "BSSY":
                members[operands[0]] = here
            elif name == "BREAK":
                members[operands[-1]] = members[operands[-1]] & ~(self.active & ~self.doubt)
            elif name == "BSYNC":
                waiting[operands[0]] = waiting.get(operands[0], NONE) | here
            elif name == "BAR":
                yield True
            elif self.active.any():
                self.execute(instruction)
        raise CannotCount("it does not end")

    def require_known(self, instruction: Instruction) -> None:
        if (self.doubt & self.active).any():
            raise CannotCount(f"`{instruction.text}` depends on a value that is not computed here")

    def targets(self, instruction: Instruction, place: int, converged: bool) -> Lanes:
        target = int(instruction.operands[-1], 16) // INSTRUCTION_BYTES
        if instruction.name in ("RET", "BRX"):
            distance = signed(self.read(instruction.operands[0])) // INSTRUCTION_BYTES
            self.require_known(instruction)
            return distance + target + (place + 1 if instruction.name == "BRX" else 0)
        if "DIV" in instruction.modifiers or "CONV" in instruction.modifiers:
            return target if converged == ("CONV" in instruction.modifiers) else place + 1
        if target <= place:
            self.require_known(instruction)
        skipped = self.block.code[place + 1 : target]
        avoids_call = instruction.name == "BRA" and len(skipped) < 12 and any(i.name == "CALL" for i in skipped)
        return np.where(self.doubt & (not avoids_call), place + 1, target)

    def read(self, operand: str) -> Lanes:
        """A negated value has 33 bits, as the carry of a subtraction needs."""
        if operand in self.registers:
            value, unknown = self.registers[operand]
            if unknown is not NONE:
                self.doubt = self.doubt | unknown
            return value
        if re.match(r"-?0x", operand):
            self.registers[operand] = (int(operand, 16) & WORD) + 0 * LANE, NONE
            return self.read(operand)
        if operand[0] in "!~-":
            value = self.read(operand[1:])
            return value ^ 1 if operand[0] == "!" else (value ^ WORD) + (operand[0] == "-")
        if operand.startswith("c["):
            return self.constant(operand, 4)[0]
        self.doubt = ALL
        return 0 * LANE

    def read_float(self, operand: str) -> Lanes:
        if re.match(r"[-+]?(\d|INF|QNAN)", operand):
            return np.full(WARP, float(operand.replace("QNAN", "nan")), np.float32)
        value = as_float(self.read(operand.strip("-|")))
        return (abs(value) if "|" in operand else value) * (-1 if operand[0] == "-" else 1)

    def read_wide(self, operand: str) -> Lanes:
        register = operand.lstrip("-")
        value = self.read(register) | self.read(following(register, 1)) << 32
        return -value if operand[0] == "-" else value

    def write(self, register: str, value: Lanes) -> None:
        if register[-1] in "ZT":
            return
        value, doubt = (value + 0 * LANE) & WORD, self.doubt
        if not self.active.all():
            old, unknown = self.registers.get(register, (value, ALL))
            if register[0] == "U":  # one value for the whole warp
                lane = self.active.argmax()
                value, doubt = value[lane] + 0 * LANE, ALL if doubt[lane] else NONE
            else:
                value, doubt = np.where(self.active, value, old), np.where(self.active, doubt, unknown)
        self.registers[register] = value, doubt

    def address(self, operand: str) -> Lanes:
        terms = operand[operand.rindex("[") + 1 : -1].split("+")
        return sum(
            self.read_wide(term[:-3]) if term.endswith(".64") else signed(self.read(term.split(".")[0]))
            for term in terms
        )

    def gather(self, addresses: Lanes, width: int, fetch: Callable[[int, int], bytes]) -> list[Lanes]:
        """The words at each lane's address."""
        words: Lanes = np.zeros((max(width // 4, 1), WARP), np.int64)
        for address in set(addresses[self.active & ~self.doubt].tolist()):
            data = fetch(address, width)
            if len(data) < width:
                self.doubt = self.doubt | (addresses == address)
            else:
                words[:, addresses == address] = np.frombuffer(data.ljust(4, b"\0"), np.uint32)[:, None]
        return list(words)

    def constant(self, operand: str, width: int) -> list[Lanes]:
        bank = self.block.constants.get(int(operand[2 : operand.index("]")], 16), b"")
        return self.gather(self.address(operand), width, lambda at, size: bank[at : at + size])

    def execute(self, instruction: Instruction) -> None:
        name, operands = instruction.name, instruction.operands
        method = getattr(self, f"do_{name.lower()}", None) or getattr(
            self, f"do_{name.removeprefix('U').lower()}", None
        )
        if name in SHARED_ACCESSES:
            self.access_shared(instruction)
        elif name in ("LDC", "ULDC", "LDG"):
            self.load(instruction)
        elif method:
            method(instruction.modifiers, *operands)
        elif name not in ("WARPSYNC", "NANOSLEEP"):  # which only read their register
            self.forget(operands)

    def forget(self, operands: list[str]) -> None:
        """Makes the first operand, which is the result, unknown."""
        if operands and (PREDICATE.match(operands[0]) or REGISTER.match(operands[0])):
            self.doubt = ALL
            self.write(operands[0], 0)

    def load(self, instruction: Instruction) -> None:
        width, (result, source, *_) = instruction.width(), instruction.operands
        if instruction.name == "LDG":
            words = self.gather(self.address(source), width, self.block.read_global)
        else:
            words = self.constant(source, width)
        sign = 2 ** (8 * width - 1) if {"S8", "S16"} & set(instruction.modifiers) else 0
        for i, word in enumerate(words):
            self.write(following(result, i), (word ^ sign) - sign)

    def access_shared(self, instruction: Instruction) -> None:
        block, name, operands, width = self.block, instruction.name, instruction.operands, instruction.width()
        addresses = self.address(next(operand for operand in operands if operand[0] == "[")) % (4 * SHARED_WORDS)
        addressing = self.active
        if name in ("LDSM", "STSM"):  # eight lanes for each matrix
            matrices = {"2": 2, "4": 4}.get(instruction.modifiers[-1], 1)
            addressing = np.arange(WARP) < 8 * matrices
        if (self.doubt & addressing).any():
            block.unjudged.add(instruction.text)
        else:
            ways = conflict_ways(addresses, addressing, width)
            block.worst_conflict = max(block.worst_conflict, (ways, instruction.text))
        doubt = self.doubt
        for i in range(max(width // 4, 1)):
            places, self.doubt = (addresses // 4 + i) % SHARED_WORDS, doubt
            if name == "LDS":
                self.doubt = doubt | (block.shared[places] < 0) | (width < 4)
                self.write(following(operands[0], i), block.shared[places])
            elif name == "LDSM":
                self.forget(operands)
            elif name == "STS" and width >= 4:
                value = self.read(following(operands[1], i))
                block.shared[places[self.active]] = np.where(self.doubt, -1, value)[self.active]
            elif name == "LDGSTS" and width == 4:
                (value,) = self.gather(self.address(operands[1]), 4, block.read_global)
                block.shared[places[self.active]] = np.where(self.doubt, -1, value)[self.active]
            else:
                block.shared[places[self.active]] = -1

    def do_mov(self, _: list[str], result: str, source: str, *mask: str) -> None:
        self.write(result, self.read(source))

    do_s2r = do_s2ur = do_mov

    def do_r2ur(self, modifiers: list[str], *operands: str) -> None:
        self.do_mov(modifiers, *operands[-2:])

    def do_cs2r(self, modifiers: list[str], result: str, source: str) -> None:
        for i in range(1 if "32" in modifiers else 2):
            self.write(following(result, i), self.read(source))

    def do_sel(self, _: list[str], result: str, a: str, b: str, condition: str) -> None:
        chosen, doubt = self.read(condition) == 1, self.doubt
        first, first_doubt = self.read(a), self.doubt
        self.doubt = doubt
        second = self.read(b)
        self.doubt = np.where(chosen, first_doubt, self.doubt)
        self.write(result, np.where(chosen, first, second))

    def do_iabs(self, _: list[str], result: str, a: str) -> None:
        self.write(result, abs(signed(self.read(a))))

    def write_sum(self, result: str, carries: list[str], total: Lanes) -> None:
        self.write(result, total)
        for i, carry in enumerate(carries):
            self.write(carry, total >> 32 > i)

    def do_iadd3(self, _: list[str], result: str, *operands: str) -> None:
        carries, terms = split_carries(operands)
        self.write_sum(result, carries, sum(map(self.read, terms)))

    do_viadd = do_iadd3

    def do_imad(self, modifiers: list[str], result: str, *operands: str) -> None:
        carries, (a, b, c, *carry_in) = split_carries(operands)
        x, y = (self.read(factor) & WORD if "U32" in modifiers else signed(self.read(factor)) for factor in (a, b))
        carried = sum(map(self.read, carry_in))
        if "WIDE" not in modifiers and "HI" not in modifiers:
            return self.write(result, x * y + self.read(c) + carried)
        addend = self.read_wide(c)
        total = x * y + addend + carried
        if "WIDE" in modifiers:
            self.write(result, total)
        self.write(following(result, "WIDE" in modifiers), total >> 32)
        for carry in carries:
            self.write(carry, total.view(np.uint64) < addend.view(np.uint64))

    def do_lea(self, modifiers: list[str], result: str, *operands: str) -> None:
        carries, (a, b, *rest) = split_carries(operands)
        carried = self.read(rest.pop()) if "X" in modifiers else 0
        shift, low = int(rest[-1], 16), self.read(a.lstrip("-~"))
        high = signed(low) >> 32 if "SX32" in modifiers else self.read(rest[0]) if "HI" in modifiers else 0
        shifted = (low | high << 32) << shift >> (32 if "HI" in modifiers else 0) & WORD
        if a[0] in "-~":
            shifted = (shifted ^ WORD) + (a[0] == "-")
        self.write_sum(result, carries, shifted + self.read(b) + carried)

    def do_shf(self, modifiers: list[str], result: str, low: str, shift: str, high: str) -> None:
        bits = 64 if {"U64", "S64"} & set(modifiers) else 32
        by = self.read(shift) % bits if "W" in modifiers else np.minimum(self.read(shift), bits)
        value = self.read(low) | self.read(high) << 32
        if "L" in modifiers:
            value = value << by
        elif {"S32", "S64"} & set(modifiers):
            value = value >> by
        else:
            value = (value.view(np.uint64) >> by.view(np.uint64)).view(np.int64)
        self.write(result, value >> 32 if "HI" in modifiers else value)

    def look_up(self, table: str, *operands: str) -> Lanes:
        a, b, c = map(self.read, operands)
        rows = [row for row in range(8) if int(table, 16) >> row & 1]
        return sum(((a if r & 4 else ~a) & (b if r & 2 else ~b) & (c if r & 1 else ~c) for r in rows), 0 * LANE) & WORD

    def do_lop3(self, _: list[str], *operands: str) -> None:
        *flags, result, a, b, c, table, _last = operands
        value = self.look_up(table, a, b, c)
        self.write(result, value)
        for flag in flags:
            self.write(flag, value != 0)

    def do_plop3(
        self, _: list[str], result: str, _second: str, a: str, b: str, c: str, table: str, _other: str
    ) -> None:
        self.write(result, self.look_up(table, a, b, c) & 1)

    def write_tests(self, modifiers: list[str], results: tuple[str, str], holds: Lanes, other: str) -> None:
        logic, doubt = next(name for name in modifiers if name in LOGIC), self.doubt
        self.doubt = NONE
        second = self.read(other)
        # A known operand may decide the result alone.
        if logic != "XOR":
            deciding = int(logic == "OR")
            doubt, self.doubt = doubt & (self.doubt | (second != deciding)), self.doubt & (doubt | (holds != deciding))
        self.doubt = self.doubt | doubt
        for result, first in zip(results, (holds, ~holds), strict=True):
            self.write(result, LOGIC[logic](first, second))

    def do_isetp(self, modifiers: list[str], p: str, q: str, a: str, b: str, other: str, *lower: str) -> None:
        x, y = (self.read(side) & WORD if "U32" in modifiers else signed(self.read(side)) for side in (a, b))
        holds = COMPARISONS[modifiers[0]](x, y)
        if lower:  # the upper half of a 64-bit comparison
            holds = np.where(x == y, self.read(lower[0]) == 1, holds)
        self.write_tests(modifiers, (p, q), holds, other)

    def do_fsetp(self, modifiers: list[str], p: str, q: str, a: str, b: str, other: str) -> None:
        x, y = self.read_float(a), self.read_float(b)
        unordered, compare = np.isnan(x) | np.isnan(y), COMPARISONS.get(modifiers[0][:2])
        holds = np.where(unordered, modifiers[0][-1] in "UN", compare(x, y) if compare else modifiers[0] == "NUM")
        self.write_tests(modifiers, (p, q), holds, other)

    def write_extreme(self, modifiers: list[str], result: str, values: list[Lanes], smallest: str) -> None:
        values = [value & WORD if "U32" in modifiers else signed(value) for value in values]
        extreme = np.where(self.read(smallest), np.min(values, 0), np.max(values, 0))
        self.write(result, np.maximum(extreme, 0) if "RELU" in modifiers else extreme)

    def do_vimnmx(self, modifiers: list[str], result: str, *operands: str) -> None:
        self.write_extreme(modifiers, result, list(map(self.read, operands[:-1])), operands[-1])

    do_vimnmx3 = do_imnmx = do_vimnmx

    def do_viaddmnmx(self, modifiers: list[str], result: str, a: str, b: str, c: str, smallest: str) -> None:
        self.write_extreme(modifiers, result, [self.read(a) + self.read(b), self.read(c)], smallest)

    def do_prmt(self, _: list[str], result: str, a: str, selector: str, b: str) -> None:
        pool, choices, value = self.read(a) | self.read(b) << 32, self.read(selector), 0
        for i in range(4):
            byte = pool >> 8 * (choices >> 4 * i & 7) & 255
            value |= np.where(choices >> 4 * i & 8, (byte >> 7) * 255, byte) << 8 * i
        self.write(result, value)

    def do_sgxt(self, modifiers: list[str], result: str, a: str, bits: str) -> None:
        size = 1 << np.minimum(self.read(bits), 32)
        sign = 0 if "U32" in modifiers else size // 2
        self.write(result, (self.read(a) % size ^ sign) - sign)

    def do_p2r(self, modifiers: list[str], result: str, _: str, a: str, mask: str) -> None:
        value, shift = self.read(a), 8 * int(modifiers[0][1]) if modifiers else 0
        for i in (i for i in range(7) if int(mask, 16) >> i & 1):
            value = value & ~(1 << shift + i) | self.read(f"P{i}") << shift + i
        self.write(result, value)

    def do_r2p(self, _: list[str], _all: str, source: str, mask: str) -> None:
        register, _dot, byte = source.partition(".B")
        value = self.read(register) >> 8 * int(byte or 0)
        for i in (i for i in range(7) if int(mask, 16) >> i & 1):
            self.write(f"P{i}", value >> i & 1)

    def do_shfl(self, modifiers: list[str], _: str, result: str, source: str, lane: str, limits: str) -> None:
        by, segment = self.read(lane), self.read(limits) >> 8
        choices = {"IDX": LANE & segment | by & ~segment, "BFLY": LANE ^ by, "UP": LANE - by, "DOWN": LANE + by}
        origin = choices[modifiers[0]] % WARP if modifiers[0] == "IDX" else choices[modifiers[0]]
        origin = np.where((origin >= 0) & (origin < WARP), origin, LANE)
        value = self.read(source)
        self.doubt = self.doubt[origin]
        self.write(result, value[origin])

    def do_vote(self, modifiers: list[str], *operands: str) -> None:
        *ballots, result, source = operands
        votes = (self.read(source) == 1) & self.active
        self.doubt = ALL if (self.doubt & self.active).any() else NONE
        self.write(result, int(votes.any() if "ANY" in modifiers else (votes == self.active).all()))
        for ballot in ballots:
            self.write(ballot, int((votes << LANE).sum()))

    do_voteu = do_vote

    def do_elect(self, _: list[str], result: str, *others: str) -> None:
        self.write(result, self.active.argmax() == LANE)

    def do_syncs(self, _: list[str], *operands: str) -> None:
        """Nothing has to wait for an mbarrier."""
        if PREDICATE.match(operands[0]):
            self.write(operands[0], 1)

    do_usetmaxreg = do_syncs

    def do_hfma2(self, _: list[str], result: str, *operands: str) -> None:
        """The compiler's other way to load a constant."""
        if operands[:2] != ("-RZ", "RZ") or len(operands) != 4:
            return self.forget([result])
        high, low = (float(half.replace("QNAN", "nan")) for half in operands[2:])
        self.write(result, int.from_bytes(struct.pack("<2e", low, high), "little"))

    def do_i2f(self, modifiers: list[str], result: str, source: str) -> None:
        if "RP" not in modifiers:  # so it starts no division
            return self.forget([result])
        wide = {"U64", "S64"} & set(modifiers)
        exact = (
            self.read_wide(source) if wide else self.read(source) if "U32" in modifiers else signed(self.read(source))
        )
        nearest = exact.astype(np.float32)
        self.write(result, bits_of(np.where(nearest < exact, np.nextafter(nearest, np.float32("inf")), nearest)))

    def do_mufu(self, modifiers: list[str], result: str, source: str) -> None:
        if modifiers != ["RCP"]:
            return self.forget([result])
        self.write(result, bits_of(1 / self.read_float(source)))

    def do_f2i(self, modifiers: list[str], result: str, source: str) -> None:
        if "TRUNC" not in modifiers or "F64" in modifiers:
            return self.forget([result])
        value = self.read_float(source).astype(np.float64)
        if "U64" in modifiers:
            whole = value.clip(0, 2.0**64 - 2048).astype(np.uint64).view(np.int64)
            self.write(following(result, 1), whole >> 32)
        else:
            whole = (value.clip(0, WORD) if "U32" in modifiers else value).astype(np.int64)
        self.write(result, whole)


def split_carries(operands: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The predicates that an addition sets come before its terms."""
    first = next(i for i, operand in enumerate(operands) if not PREDICATE.match(operand))
    return list(operands[:first]), list(operands[first:])
