#pragma once

#include "data/media/class_folders.h"

namespace dpdemo {

struct LabelledFile {
  const FileTree::Entry* file = nullptr;
  int32_t label = 0;
};

struct LabelledFiles {
  std::vector<LabelledFile> train;
  std::vector<LabelledFile> test;  // empty where there is no test part
};

// Gives the tree's images or recordings their classes, by their folders, their names or a table. It fills in
// the data's classes, its origins and what was left out. Where the meaning is not plain, it fails and says
// how to make it so.
LabelledFiles label_files(const FileTree& tree, const Entries& media, const DataRequest& request,
                          Dataset& data);

}  // namespace dpdemo
