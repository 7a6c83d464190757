/* The filters, tests, methods and functions that a template may call. */
#pragma once

#include "tokenizer/jinja/value.h"

typedef struct {
    PyValue positional, keywords; /* a list and a dict */
} Arguments;

PyValue jinja_filter(Sandbox *box, PyValue name, PyValue value, Arguments arguments);
bool jinja_test(Sandbox *box, PyValue name, PyValue value, Arguments arguments);

/* Undefined if there is none. */
PyValue jinja_function(PyValue name);
PyValue jinja_call(Sandbox *box, PyValue builtin, Arguments arguments);

/* object.key looks for a method and then for an item, and object[key] the other way round. */
PyValue jinja_attribute(Sandbox *box, PyValue object, PyValue key);
PyValue jinja_item(Sandbox *box, PyValue object, PyValue key);
