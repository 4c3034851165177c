#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/file_tree.h"

namespace dpdemo {

struct LabelledFile {
  const FileTree::Entry* file = nullptr;
  int32_t label = 0;
};

struct ClassFolders {
  std::vector<std::string> classes;  // sorted, as torchvision's ImageFolder has them
  std::vector<LabelledFile> train;
  std::vector<LabelledFile> test;  // empty where there is no test part
  std::vector<std::string> notes;
};

// Works out from their paths alone which files are for training, which for testing, and of what class.
ClassFolders sort_into_classes(const FileTree& tree, const std::vector<const FileTree::Entry*>& files,
                               const DataRequest& request);

}  // namespace dpdemo
