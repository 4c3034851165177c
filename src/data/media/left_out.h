#pragma once

#include "data/media/labels.h"

namespace dpdemo {

// Accounts for each file of a tree that does not become a sample, so that nothing vanishes in silence.
class LeftOutFiles {
 public:
  LeftOutFiles(const FileTree& tree, const Entries& media, std::vector<LeftOut>& list);

  // The images or recordings, without masks that lie beside a folder of images, and without background noise.
  Entries without_annotations();
  // Without those such as 12_mask.png, where 12.png lies beside it.
  Entries without_masks(const Entries& files);
  // Fails if a class, or a whole part, is in a format that has no decoder. Names other folders that are no
  // class.
  void check_class_folders(const ClassFolders& folders, bool skip_bad);
  // Lists all that is not `used`, and has not been listed yet.
  void report(const LabelledFiles& used);

 private:
  enum class State : uint8_t { other, media, settled };

  State& state_of(const FileTree::Entry* file) { return states_[file - tree_.files().data()]; }
  void add(const Entries& files, const std::string& what);

  const FileTree& tree_;
  const Entries& media_;
  std::vector<LeftOut>& list_;
  std::vector<State> states_;
};

// Takes dpdemo's own runs and generated pictures out of the tree, which would otherwise be read as data
// by `--data .`.
std::vector<LeftOut> remove_own_output(FileTree& tree);

}  // namespace dpdemo
