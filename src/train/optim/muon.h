/* Muon (Jordan et al., 2024): a hidden matrix steps along its momentum, made nearly orthogonal. */
#pragma once

#include "train/optim/optimizer.h"

/* Whether Muon updates `param`. Under optim.name=muon, the others are left to AdamWScale. */
bool muon_takes(const Settings *settings, const Param *param);

Param muon_momentum(const Param *matrix);

/* Its rate is a share of each tensor's size, so a task's own default, which may be an absolute one, does not suit. */
double muon_usual_rate(bool on_stored_weights);

/* Updates the rank's own bands of every matrix that it takes. */
void muon_add_updates(Graph *g, const Settings *settings, const Update *update, const Value *gradients);
