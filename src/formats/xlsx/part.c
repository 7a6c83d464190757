/* The only file that includes expat. It keeps an unfinished tag in memory and scans it again with each block, so the
 * length of a tag is limited here. Workbooks have no DTD, and refusing one rules out entities that expand. */
#include "formats/xlsx/part.h"

#include <expat.h>
#include <strings.h>

#include "base/files.h"
#include "base/words.h"
#include "formats/zip.h"

enum { BLOCK = 64 * KIB, LONGEST_TAG = 4 * MIB, DEEPEST = 64, MOST_EXPANSION = 200, LEAST_LIMIT = 256 * MIB };

struct Part {
    Package *package;
    MemberReader *zip;
    XML_Parser parser;
    XmlHandlers handlers;
    void *context;
    Error *problem;
    int64_t bytes, last_event; /* the bytes that had been read when the parser last found something */
    int depth;
    bool closed; /* the outermost element has ended */
};

Package package_open(const char *path, const char *name)
{
    int64_t limit = max64(MOST_EXPANSION * path_size(path), LEAST_LIMIT);
    return (Package){string_copy(path), string_copy(name), limit, 3 * limit}; /* a sheet is inflated twice */
}

void package_close(Package *package)
{
    free(package->path);
    free(package->name);
}

bool refuse_expansion(const Package *package, Error *err)
{
    return refuse(err, "%s expands to more than %s, the limit for a workbook of its size; save the sheet as CSV",
                  package->name, human_bytes((double)package->limit).text);
}

static const char *local_name(const char *name)
{
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : name;
}

const char *xml_attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (equal(local_name(*attributes), name) && !starts_with(*attributes, "xmlns"))
            return attributes[1];
    return NULL;
}

static bool is_sound(const Part *part)
{
    return part->problem->kind == ERROR_NONE;
}

static bool refuse_xml(const Part *part, const char *why)
{
    return is_sound(part) && refuse(part->problem, "%s is a damaged workbook (%s)", part->package->name, why);
}

/* Whether a handler is to be called. */
static bool note_event(Part *part)
{
    part->last_event = part->bytes;
    if (!is_sound(part))
        XML_StopParser(part->parser, XML_FALSE);
    return is_sound(part);
}

static void on_start(void *self, const char *element, const char **attributes)
{
    Part *part = self;
    if (++part->depth > DEEPEST)
        refuse_xml(part, "its XML is nested too deeply");
    if (note_event(part) && part->handlers.start)
        part->handlers.start(part->context, local_name(element), attributes);
}

static void on_end(void *self, const char *element)
{
    Part *part = self;
    part->closed = --part->depth == 0;
    if (note_event(part) && part->handlers.end)
        part->handlers.end(part->context, local_name(element));
}

static void on_text(void *self, const char *text, int length)
{
    Part *part = self;
    if (note_event(part) && part->handlers.text)
        part->handlers.text(part->context, text, length);
}

static void on_doctype(void *self, const char *name, const char *system, const char *public, int has_subset)
{
    (void)name, (void)system, (void)public, (void)has_subset;
    refuse_xml(self, "its XML has a DTD");
    note_event(self);
}

static bool find_member(Part *part, const char *member)
{
    MemberHeader header;
    while (members_next(part->zip, &header, part->problem) && header.name)
        if (strcasecmp(header.name, member) == 0)
            return true;
    return is_sound(part) &&
           refuse(part->problem, "%s is not an .xlsx workbook, or is damaged: it lacks a part", part->package->name);
}

Part *part_open(Package *package, const char *member, XmlHandlers handlers, void *context, Error *problem)
{
    AUTO(Part) *part = NEW(Part);
    *part = (Part){package, .parser = required(XML_ParserCreate(NULL)), handlers, context, problem};
    XML_SetUserData(part->parser, part);
    XML_SetElementHandler(part->parser, on_start, on_end);
    XML_SetCharacterDataHandler(part->parser, on_text);
    XML_SetStartDoctypeDeclHandler(part->parser, on_doctype);
    part->zip = members_open(package->path, package->name, problem);
    return part->zip && find_member(part, member) ? TAKE(part) : NULL;
}

void part_close(Part *part)
{
    RELEASE(members_close, part->zip);
    XML_ParserFree(part->parser);
    free(part);
}

/* Returns how many bytes, 0 at the end, or -1. */
static int64_t inflate_block(Part *part, char *block)
{
    int64_t count = is_sound(part) ? members_read(part->zip, block, BLOCK, part->problem) : -1;
    part->bytes += max64(count, 0);
    part->package->left -= max64(count, 0);
    if (count > 0 && (part->bytes > part->package->limit || part->package->left < 0))
        refuse_expansion(part->package, part->problem);
    return is_sound(part) ? count : -1;
}

/* Whatever follows the outermost element is ignored. */
static bool parse(Part *part, const char *bytes, int64_t count)
{
    if (part->closed)
        return true;
    if (XML_Parse(part->parser, bytes, (int)count, count == 0) != XML_STATUS_OK && !part->closed)
        return refuse_xml(part, XML_ErrorString(XML_GetErrorCode(part->parser)));
    return part->bytes - part->last_event <= LONGEST_TAG ? is_sound(part) : refuse_xml(part, "a tag is too long");
}

bool part_parse_block(Part *part)
{
    AUTO_FREE char *block = reallocate(NULL, BLOCK, 1);
    int64_t count = inflate_block(part, block);
    return count >= 0 && parse(part, block, count) && count > 0;
}

/* The "<" of "<element" or "<x:element", or NULL. Text cannot hold that sign. */
static const char *find_tag(const char *bytes, int64_t count, const char *element)
{
    const char *end = bytes + count;
    for (const char *at = bytes; (at = memmem(at, end - at, element, strlen(element))); at++) {
        const char *start = at;
        if (start > bytes && start[-1] == ':')
            for (start--; start > bytes && start[-1] >= '0' && !strchr("<>:", start[-1]);)
                start--;
        if (start > bytes && start[-1] == '<')
            return start - 1;
    }
    return NULL;
}

bool part_parse_element(Part *part, const char *element)
{
    enum { OVERLAP = 64 }; /* for a tag that lies across two blocks */
    AUTO_FREE char *view = NEW_ARRAY(char, OVERLAP + BLOCK);
    bool found = false;
    for (int64_t count; (count = inflate_block(part, view + OVERLAP)) > 0;) {
        const char *start = found ? view + OVERLAP : find_tag(view, OVERLAP + count, element);
        part->last_event = found ? part->last_event : part->bytes;
        found = start != NULL;
        if (found && !parse(part, start, view + OVERLAP + count - start))
            return false;
        memmove(view, view + count, OVERLAP);
    }
    return is_sound(part) && (!found || parse(part, "", 0));
}

int64_t part_bytes_read(const Part *part)
{
    return part->bytes;
}

bool part_parse(Package *package, const char *member, XmlHandlers handlers, void *context, Error *problem)
{
    AUTO(Part) *part = part_open(package, member, handlers, context, problem);
    while (part && part_parse_block(part))
        continue;
    return problem->kind == ERROR_NONE;
}
