#pragma once

#include "data/summary.h"
