#pragma once

#include "train/picture.h"
