#pragma once

/* The variables that give a program these devices, as EFA_MODEL lists them. `name` is its own. */
const char *const *model_environment(const char *name, const char *devices);
