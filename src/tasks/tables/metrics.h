/* The scores of answers about tables: SQA's, denotation accuracy and TabFact's. */
#pragma once

#include "tasks/tables/prediction.h"

typedef struct {
    const AskedQuestion *asked;
    int64_t turn;  /* how many questions of its conversation came before it */
    bool answered; /* false if it did not fit, and then it counts as wrong */
    TableAnswer answer;
} TablePrediction;
typedef ARRAY(TablePrediction) TablePredictions;

void table_predictions_free(TablePredictions *predictions);
#define AUTO_TABLE_PREDICTIONS __attribute__((cleanup(table_predictions_free))) TablePredictions

/* {METRIC: score, ...} on a scale of 100, with the metrics that suit the model's heads. Appends a line of JSON for each
 * prediction. */
Json *table_metrics_score(const TablePredictions *predictions, const TableTraits *traits, Buffer *lines);
