/* Muon (Jordan et al., 2024): a hidden matrix steps along its momentum, made nearly orthogonal. */
#pragma once

#include "train/optim/optimizer.h"

/* Whether Muon updates `param`. Under optim.name=muon, the others are left to AdamWScale. */
bool muon_takes(const Settings *settings, const Param *param);

Param muon_momentum(const Param *matrix);

/* Updates this rank's owned rows of every matrix that Muon takes. */
void muon_add_updates(Graph *g, const Settings *settings, const Update *update, const Value *gradients);
