#pragma once

#include "data/dataset.h"

namespace dpdemo {

struct Found {
  Dataset data;
  bool prepared = false;  // its images come as its `preprocessing` says, and not as they are stored
  bool may_split = true;  // a test set may be held back from it
};

// Works out the format of what is at the path `request.source`, and opens it.
Found open_path(const DataRequest& request);

}  // namespace dpdemo
