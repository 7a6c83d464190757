/* Muon (Jordan et al., 2024): a hidden matrix steps along its momentum, made nearly orthogonal. */
#pragma once

#include "train/optim/optimizer.h"

/* Whether Muon updates `param`. Under optim.name=muon, the others are left to AdamWScale. */
bool muon_takes(const Settings *settings, const Param *param);

Param muon_momentum(const Param *matrix);

/* Updates the rank's own bands of every matrix that it takes. */
void muon_add_updates(Graph *g, const Settings *settings, const Update *update, const Value *gradients);
