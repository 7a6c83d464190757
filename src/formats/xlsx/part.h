/* A workbook is a ZIP archive of XML files, called parts. This streams one through a parser. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

typedef struct {
    char *path, *name;
    int64_t limit; /* on the bytes of one part, and of the text that a sheet becomes */
    int64_t left;  /* of the bytes that all parts together may still expand to */
} Package;

/* Of the workbook's own file. */
Package package_open(const char *path, const char *name);
void package_close(Package *package);
bool refuse_expansion(const Package *package, Error *err);

/* Names come without their namespace prefixes. Any handler may be NULL. One that sets `problem` ends the parsing. */
typedef struct {
    void (*start)(void *context, const char *element, const char **attributes);
    void (*end)(void *context, const char *element);
    void (*text)(void *context, const char *text, int length);
} XmlHandlers;

/* NULL if there is none of that name. */
const char *xml_attribute(const char **attributes, const char *name);

typedef struct Part Part;

/* The package and `problem`, which must start as ERROR_NONE, are borrowed. */
Part *part_open(Package *package, const char *member, XmlHandlers handlers, void *context, Error *problem);
void part_close(Part *part);
DEFINE_AUTO(Part, part_close)

/* Parses the next block. False at the end, and if `problem` has been set. */
bool part_parse_block(Part *part);

/* Inflates the whole part, but parses only its first element of this name. Far faster than parsing up to it. */
bool part_parse_element(Part *part, const char *element);

int64_t part_bytes_read(const Part *part);

/* Opens a part and parses all of it. */
bool part_parse(Package *package, const char *member, XmlHandlers handlers, void *context, Error *problem);
