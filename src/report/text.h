#pragma once

#include "report/former_names.h"
