/* A pickle is a program for a stack machine with marks and a memo; Python's pickletools.py describes each opcode. This
 * machine has only those that build plain values, and it never recurses. */
#include "formats/tensors/pickle.h"

#include "base/words.h"

enum {
    OP_MARK = '(',
    OP_EMPTY_TUPLE = ')',
    OP_STOP = '.',
    OP_BINFLOAT = 'G',
    OP_BININT = 'J',
    OP_BININT1 = 'K',
    OP_BININT2 = 'M',
    OP_NONE = 'N',
    OP_BINPERSID = 'Q',
    OP_REDUCE = 'R',
    OP_BINSTRING = 'T',
    OP_SHORT_BINSTRING = 'U',
    OP_BINUNICODE = 'X',
    OP_EMPTY_LIST = ']',
    OP_APPEND = 'a',
    OP_BUILD = 'b',
    OP_GLOBAL = 'c',
    OP_APPENDS = 'e',
    OP_BINGET = 'h',
    OP_LONG_BINGET = 'j',
    OP_BINPUT = 'q',
    OP_LONG_BINPUT = 'r',
    OP_SETITEM = 's',
    OP_TUPLE = 't',
    OP_SETITEMS = 'u',
    OP_EMPTY_DICT = '}',
    OP_PROTO = 0x80,
    OP_TUPLE1 = 0x85,
    OP_TUPLE2 = 0x86,
    OP_TUPLE3 = 0x87,
    OP_NEWTRUE = 0x88,
    OP_NEWFALSE = 0x89,
    OP_LONG1 = 0x8a,
    OP_SHORT_BINUNICODE = 0x8c,
    OP_STACK_GLOBAL = 0x93,
    OP_MEMOIZE = 0x94,
    OP_FRAME = 0x95,
};

/* The bytes of the little-endian number that follows each opcode. */
static const uint8_t operand_bytes[256] = {
    [OP_BINFLOAT] = 8,        [OP_BININT] = 4,     [OP_BININT1] = 1, [OP_BININT2] = 2,          [OP_BINSTRING] = 4,
    [OP_SHORT_BINSTRING] = 1, [OP_BINUNICODE] = 4, [OP_BINGET] = 1,  [OP_LONG_BINGET] = 4,      [OP_BINPUT] = 1,
    [OP_LONG_BINPUT] = 4,     [OP_PROTO] = 1,      [OP_LONG1] = 1,   [OP_SHORT_BINUNICODE] = 1, [OP_FRAME] = 8,
};

enum { MAX_NAME = 200 };
static const char ORDERED_DICT[] = "collections.OrderedDict";

typedef ARRAY(Pickled *) Values;

typedef struct {
    FILE *file;
    bool (*is_expected)(const char *name);
    Error *err;
    Pickle *pickle;
    int64_t position;
    int64_t pushes;
    Values stack, memo;
    ARRAY(int64_t) marks; /* heights of the stack */
} Machine;

static bool broken(const Machine *m)
{
    return refuse(m->err, "its pickle is broken at byte %" PRId64, m->position);
}

static bool may_read(const Machine *m, uint64_t count)
{
    return count <= (uint64_t)(PICKLE_MAX_BYTES - m->position) ||
           refuse(m->err, "its pickle is larger than %s, which is the limit", human_bytes(PICKLE_MAX_BYTES).text);
}

static bool read_bytes(Machine *m, void *out, uint64_t count)
{
    if (!may_read(m, count))
        return false;
    m->position += (int64_t)count;
    return fread(out, 1, count, m->file) == count || refuse(m->err, "its pickle is cut short");
}

static void push(Machine *m, Pickled *value)
{
    ARRAY_PUSH(&m->stack, value);
    m->pushes++;
}

static Pickled *new_value(Machine *m, Pickled contents)
{
    Pickled *value = NEW(Pickled);
    *value = contents;
    ARRAY_PUSH(&m->pickle->values, value);
    return value;
}

static bool push_new(Machine *m, Pickled contents)
{
    push(m, new_value(m, contents));
    return true;
}

/* How many values lie above the last mark, which hides those below it. */
static int64_t height(const Machine *m)
{
    return m->stack.count - (m->marks.count ? m->marks.items[m->marks.count - 1] : 0);
}

/* The value `depth` below the top, if it is there and of that kind. */
static Pickled *peek(const Machine *m, int64_t depth, PickleKind kind)
{
    Pickled *value = depth < height(m) ? m->stack.items[m->stack.count - 1 - depth] : NULL;
    return value && value->kind == kind ? value : NULL;
}

/* Removes the last mark, and returns how many values lay above it; -1 if there is none. */
static int64_t unmark(Machine *m)
{
    return m->marks.count ? m->stack.count - m->marks.items[--m->marks.count] : -1;
}

static void move_into(Machine *m, Pickled *container, int64_t count)
{
    m->stack.count -= count;
    for (int64_t i = 0; i < count; i++)
        ARRAY_PUSH(&container->items, m->stack.items[m->stack.count + i]);
}

/* Replaces the top `count` values by one that holds them. */
static bool wrap(Machine *m, PickleKind kind, int64_t count)
{
    if (count < 0 || count > height(m))
        return broken(m);
    Pickled *container = new_value(m, (Pickled){.kind = kind});
    move_into(m, container, count);
    push(m, container);
    return true;
}

/* Moves the top `count` values into the container below them. */
static bool extend(Machine *m, PickleKind kind, int64_t count)
{
    Pickled *container = count >= 0 ? peek(m, count, kind) : NULL;
    if (!container || (kind == PICKLE_DICT && count % 2 != 0))
        return broken(m);
    move_into(m, container, count);
    return true;
}

static bool push_text(Machine *m, uint64_t length)
{
    if (!may_read(m, length))
        return false;
    char *text = allocate(length + 1, 1);
    return push_new(m, (Pickled){.kind = PICKLE_TEXT, .text = text}) && read_bytes(m, text, length);
}

static bool push_long(Machine *m, uint64_t length)
{
    if (length > sizeof(int64_t))
        return push_text(m, length);
    uint64_t bits = 0;
    if (!read_bytes(m, &bits, length))
        return false;
    uint64_t sign = length ? (uint64_t)1 << (8 * length - 1) : 0;
    return push_new(m, (Pickled){.kind = PICKLE_INTEGER, .integer = (int64_t)((bits ^ sign) - sign)});
}

static bool push_real(Machine *m, uint64_t big_endian)
{
    uint64_t bits = __builtin_bswap64(big_endian);
    Pickled value = {.kind = PICKLE_REAL};
    memcpy(&value.real, &bits, sizeof bits);
    return push_new(m, value);
}

static bool push_name(Machine *m, const char *module, const char *member)
{
    AUTO_FREE char *name = string_format("%.*s.%.*s", MAX_NAME, module, MAX_NAME, member);
    if (!equal(name, ORDERED_DICT) && !m->is_expected(name))
        return refuse(m->err, "its pickle asks for %s, but pawl runs no code and reads only tensors and plain values",
                      name);
    return push_new(m, (Pickled){.kind = PICKLE_NAME, .text = TAKE(name)});
}

static bool read_line(Machine *m, char line[MAX_NAME])
{
    for (int i = 0; i < MAX_NAME; i++) {
        if (!read_bytes(m, &line[i], 1))
            return false;
        if (line[i] == '\n') {
            line[i] = '\0';
            return true;
        }
    }
    return broken(m);
}

static bool name_from_lines(Machine *m)
{
    char module[MAX_NAME], member[MAX_NAME];
    return read_line(m, module) && read_line(m, member) && push_name(m, module, member);
}

static bool name_from_stack(Machine *m)
{
    const Pickled *module = peek(m, 1, PICKLE_TEXT), *member = peek(m, 0, PICKLE_TEXT);
    if (!module || !member)
        return broken(m);
    m->stack.count -= 2;
    return push_name(m, module->text, member->text);
}

static bool record_call(Machine *m)
{
    const Pickled *name = peek(m, 1, PICKLE_NAME), *arguments = peek(m, 0, PICKLE_TUPLE);
    if (!name || !arguments)
        return broken(m);
    if (!equal(name->text, ORDERED_DICT) || arguments->items.count > 0)
        return wrap(m, PICKLE_CALL, 2);
    m->stack.count -= 2;
    return wrap(m, PICKLE_DICT, 0);
}

/* A state dict carries an attribute, _metadata, that says nothing about its tensors. */
static bool drop_attributes(Machine *m)
{
    if (!peek(m, 1, PICKLE_DICT))
        return broken(m);
    m->stack.count--;
    return true;
}

/* Python numbers its memo in order, so a gap means corruption. */
static bool remember(Machine *m, uint64_t index)
{
    if (height(m) == 0 || index > (uint64_t)m->memo.count)
        return broken(m);
    if (index == (uint64_t)m->memo.count)
        ARRAY_PUSH(&m->memo, NULL);
    m->memo.items[index] = m->stack.items[m->stack.count - 1];
    return true;
}

static bool recall(Machine *m, uint64_t index)
{
    if (index >= (uint64_t)m->memo.count)
        return broken(m);
    push(m, m->memo.items[index]);
    return true;
}

static bool execute(Machine *m, uint8_t op, uint64_t operand)
{
    switch (op) {
    case OP_PROTO:
    case OP_FRAME:
        return true;
    case OP_STOP:
        m->pickle->root = m->stack.count == 1 ? m->stack.items[0] : NULL;
        return m->pickle->root || broken(m);
    case OP_MARK:
        ARRAY_PUSH(&m->marks, m->stack.count);
        return true;
    case OP_NONE:
        return push_new(m, (Pickled){.kind = PICKLE_NONE});
    case OP_NEWTRUE:
    case OP_NEWFALSE:
        return push_new(m, (Pickled){.kind = PICKLE_BOOL, .integer = op == OP_NEWTRUE});
    case OP_BININT:
    case OP_BININT1:
    case OP_BININT2:
        return push_new(m, (Pickled){.kind = PICKLE_INTEGER, .integer = (int32_t)operand});
    case OP_LONG1:
        return push_long(m, operand);
    case OP_BINFLOAT:
        return push_real(m, operand);
    case OP_BINSTRING:
    case OP_SHORT_BINSTRING:
    case OP_BINUNICODE:
    case OP_SHORT_BINUNICODE:
        return push_text(m, operand);
    case OP_EMPTY_TUPLE:
        return wrap(m, PICKLE_TUPLE, 0);
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
        return wrap(m, PICKLE_TUPLE, op - OP_TUPLE1 + 1);
    case OP_TUPLE:
        return wrap(m, PICKLE_TUPLE, unmark(m));
    case OP_EMPTY_LIST:
        return wrap(m, PICKLE_LIST, 0);
    case OP_APPEND:
        return extend(m, PICKLE_LIST, 1);
    case OP_APPENDS:
        return extend(m, PICKLE_LIST, unmark(m));
    case OP_EMPTY_DICT:
        return wrap(m, PICKLE_DICT, 0);
    case OP_SETITEM:
        return extend(m, PICKLE_DICT, 2);
    case OP_SETITEMS:
        return extend(m, PICKLE_DICT, unmark(m));
    case OP_BINPUT:
    case OP_LONG_BINPUT:
        return remember(m, operand);
    case OP_MEMOIZE:
        return remember(m, m->memo.count);
    case OP_BINGET:
    case OP_LONG_BINGET:
        return recall(m, operand);
    case OP_GLOBAL:
        return name_from_lines(m);
    case OP_STACK_GLOBAL:
        return name_from_stack(m);
    case OP_REDUCE:
        return record_call(m);
    case OP_BUILD:
        return drop_attributes(m);
    case OP_BINPERSID:
        return wrap(m, PICKLE_PERSISTENT, 1);
    default:
        if (m->position == 1)
            return refuse(m->err, "it is not a pickle");
        return refuse(m->err, "its pickle uses the opcode 0x%02x at byte %" PRId64 ", which no file of tensors needs",
                      op, m->position - 1);
    }
}

static bool run(Machine *m)
{
    while (!m->pickle->root) {
        uint8_t op;
        uint64_t operand = 0;
        if (!read_bytes(m, &op, 1) || !read_bytes(m, &operand, operand_bytes[op]) || !execute(m, op, operand))
            return false;
        if (max64(m->pushes, max64(m->marks.count, m->memo.count)) > PICKLE_MAX_VALUES)
            return refuse(m->err, "its pickle holds more than %d values, which is the limit", PICKLE_MAX_VALUES);
    }
    return true;
}

Pickle *pickle_read(FILE *file, bool (*is_expected)(const char *name), Error *err)
{
    AUTO(Pickle) *pickle = NEW(Pickle);
    Machine machine = {.file = file, .is_expected = is_expected, .err = err, .pickle = pickle};
    bool finished = run(&machine);
    free(machine.stack.items);
    free(machine.memo.items);
    free(machine.marks.items);
    return finished ? TAKE(pickle) : NULL;
}

void pickle_free(Pickle *pickle)
{
    for (int64_t i = 0; i < pickle->values.count; i++) {
        free(pickle->values.items[i]->text);
        free(pickle->values.items[i]->items.items);
        free(pickle->values.items[i]);
    }
    free(pickle->values.items);
    free(pickle);
}

const Pickled *pickled_item(const Pickled *value, int64_t index, PickleKind kind)
{
    const Pickled *item = value && index < value->items.count ? value->items.items[index] : NULL;
    return item && item->kind == kind ? item : NULL;
}
