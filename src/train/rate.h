#pragma once

#include "train/recipe.h"
