/* The numbers and dates in a text, found exactly as TAPAS finds them: models have learned its quirks. LINEAGE_PAWL
 * adds recent years, decimal commas and the dates of spreadsheets. */
#pragma once

#include "tasks/tables/encoding.h"
#include "tasks/tables/notation.h"

typedef enum { HAS_YEAR = 1, HAS_MONTH = 2, HAS_DAY = 4, IS_NUMBER = 8 } QuantityField;

typedef struct {
    double number;
    int16_t year, month, day;
    uint8_t fields; /* IS_NUMBER, or those of a date; 0 if there is no quantity */
} Quantity;
typedef ARRAY(Quantity) Quantities;

/* Appends them in the order of the text. A year is first a number and then a date. Only LINEAGE_PAWL heeds
 * `notation`. */
void quantities_find(const char *text, Lineage lineage, Notation notation, Quantities *found);

/* Orders quantities that all have `fields`. */
static inline double quantity_key(Quantity quantity, unsigned fields)
{
    if (fields & IS_NUMBER)
        return quantity.number;
    return (fields & HAS_YEAR ? quantity.year * 10000 : 0) + (fields & HAS_MONTH ? quantity.month * 100 : 0) +
           (fields & HAS_DAY ? quantity.day : 0);
}
