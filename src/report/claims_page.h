#pragma once

#include "report/claims.h"
#include "report/html.h"
