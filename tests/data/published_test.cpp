#include "tests/data/layouts.h"

// Tiny copies of well-known data sets, laid out as they are downloaded.
namespace dpdemo {
namespace {

class Published : public Layout {
 protected:
  void make_recordings(const std::vector<std::string>& names, Files others) {
    for (const std::string& name : names) others[name] = fixture("chirp.wav");
    make({}, others);
  }
};

TEST_F(Published, TinyImageNetHasItsValidationLabelsInATable) {
  make({"tiny/train/n014/images/n014_0.JPEG", "tiny/train/n016/images/n016_0.JPEG",
        "tiny/val/images/val_0.JPEG", "tiny/val/images/val_1.JPEG", "tiny/test/images/test_0.JPEG"},
       {{"tiny/train/n014/n014_boxes.txt", "n014_0.JPEG\t0\t10\t63\t58\n"},
        {"tiny/val/val_annotations.txt",
         "val_0.JPEG\tn016\t0\t32\t44\t62\nval_1.JPEG\tn014\t52\t55\t57\t59\n"},
        {"tiny/wnids.txt", "n014\nn016\n"},
        {"tiny/words.txt", "n014\tgoldfish, Carassius auratus\nn016\tsalamander\n"}});
  EXPECT_EQ(read(), "n014:1 n016:2 | n016:3 n014:4");
}

TEST_F(Published, OxfordPetsHasItsClassesInTheFilesNames) {
  make({"images/Abyssinian_1.jpg", "images/Abyssinian_2.jpg", "images/shiba_inu_1.jpg",
        "images/shiba_inu_2.jpg", "annotations/trimaps/Abyssinian_1.png",
        "annotations/trimaps/shiba_inu_1.png"},
       {{"annotations/list.txt",
         "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\nAbyssinian_1 1 1 1\n"
         "Abyssinian_2 1 1 1\nshiba_inu_1 32 2 21\nshiba_inu_2 32 2 21\n"}});
  follow("--labels names");
  EXPECT_EQ(read(), "Abyssinian:1 Abyssinian:2 shiba_inu:3 shiba_inu:4");
}

TEST_F(Published, DogsVersusCatsHasThemThereToo) {
  make({"train/cat.0.jpg", "train/cat.1.jpg", "train/dog.0.jpg", "train/dog.1.jpg", "test1/1.jpg",
        "test1/2.jpg"},
       {{"sampleSubmission.csv", "id,label\n1,0\n2,0\n"}});
  follow("--labels names");
  EXPECT_EQ(read(), "cat:1 cat:2 dog:3 dog:4");
  EXPECT_THAT(data_notes(open()), has_note("2 files in 'test1/'"));
}

TEST_F(Published, Food101) {
  make({"food-101/images/apple_pie/134.jpg", "food-101/images/waffles/6312.jpg"},
       {{"food-101/meta/train.txt", "apple_pie/134\n"},
        {"food-101/meta/test.txt", "waffles/6312\n"},
        {"food-101/meta/classes.txt", "apple_pie\nwaffles\n"},
        {"food-101/meta/train.json", R"({"apple_pie": ["apple_pie/134"]})"}});
  EXPECT_EQ(read(), "apple_pie:1 waffles:2");
}

TEST_F(Published, Cub200) {
  make({"CUB/images/001.Albatross/Albatross_0046_18.jpg", "CUB/images/001.Albatross/Albatross_0009_34.jpg",
        "CUB/images/005.Auklet/Auklet_0001_79.jpg"},
       {{"CUB/images.txt",
         "1 001.Albatross/Albatross_0046_18.jpg\n2 001.Albatross/Albatross_0009_34.jpg\n"
         "3 005.Auklet/Auklet_0001_79.jpg\n"},
        {"CUB/image_class_labels.txt", "1 1\n2 1\n3 5\n"},
        {"CUB/train_test_split.txt", "1 0\n2 1\n3 0\n"},
        {"attributes.txt", "1 has_bill_shape::curved\n"}});
  EXPECT_EQ(read(), "001.Albatross:2 001.Albatross:1 005.Auklet:3");
}

TEST_F(Published, GtsrbHasToBeConverted) {
  const std::string header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n";
  Files files{{"GTSRB/Training/00000/GT-00000.csv", header + "00000_00000.ppm;29;30;5;6;24;25;0\n"},
              {"GTSRB/Training/00001/GT-00001.csv", header + "00000_00000.ppm;27;26;5;5;22;21;1\n"},
              {"GTSRB/Training/00000/00000_00000.ppm", "P6\n1 1\n255\nabc"},
              {"GTSRB/Training/00001/00000_00000.ppm", "P6\n1 1\n255\nabc"}};
  make({}, files);
  expect_refusal("00000_00000.ppm", "Convert images to PNG");
  make({"GTSRB/Training/00000/00000_00000.png", "GTSRB/Training/00001/00000_00000.png"}, files);
  EXPECT_EQ(read(), "00000:1 00001:2");
}

TEST_F(Published, IntelScenes) {
  make({"seg_train/seg_train/forest/8.jpg", "seg_train/seg_train/sea/1.jpg",
        "seg_test/seg_test/forest/20056.jpg", "seg_test/seg_test/sea/20072.jpg", "seg_pred/seg_pred/3.jpg"});
  EXPECT_EQ(read(), "forest:1 sea:2 | forest:3 sea:4");
  EXPECT_THAT(data_notes(open()), has_note("'seg_pred/', which has no labels"));
}

TEST_F(Published, EuroSat) {
  make({"2750/AnnualCrop/AnnualCrop_1.jpg", "2750/River/River_1.jpg"});
  EXPECT_EQ(read(), "AnnualCrop:1 River:2");
}

TEST_F(Published, SpeechCommandsHasNoiseThatIsNoClass) {
  make_recordings(
      {"_background_noise_/pink_noise.wav", "no/0a2b_nohash_0.wav", "yes/0a2b_nohash_0.wav"},
      {{"testing_list.txt", "no/0a2b_nohash_0.wav\n"}, {"validation_list.txt", "yes/0a2b_nohash_0.wav\n"}});
  EXPECT_EQ(read(), "no yes");
}

TEST_F(Published, Esc50) {
  make_recordings({"ESC-50/audio/1-100032-A-0.wav", "ESC-50/audio/1-100038-A-14.wav"},
                  {{"ESC-50/meta/esc50.csv",
                    "filename,fold,target,category,esc10,src_file,take\n"
                    "1-100032-A-0.wav,1,0,dog,True,100032,A\n"
                    "1-100038-A-14.wav,1,14,chirping_birds,False,100038,A\n"}});
  follow("--labels '");
  EXPECT_EQ(read(), "dog chirping_birds");
}

TEST_F(Published, UrbanSound8KHasFoldsThatAreNoClasses) {
  make_recordings({"audio/fold1/7061-6-0-0.wav", "audio/fold1/7383-3-0-0.wav", "audio/fold2/4201-3-0-0.wav"},
                  {{"metadata/UrbanSound8K.csv",
                    "slice_file_name,fsID,start,end,salience,fold,classID,class\n"
                    "4201-3-0-0.wav,4201,0.0,0.2,1,2,3,dog_bark\n"
                    "7061-6-0-0.wav,7061,0.0,2.2,1,1,6,gun_shot\n"
                    "7383-3-0-0.wav,7383,0.0,4.0,1,1,3,dog_bark\n"}});
  follow("--labels '");
  EXPECT_EQ(read(), "gun_shot dog_bark dog_bark");
}

TEST_F(Published, BreastUltrasoundHasMasksAmongItsImages) {
  make({"benign/benign (1).png", "benign/benign (1)_mask.png", "benign/benign (1)_mask_1.png",
        "normal/normal (1).png", "normal/with_mask.png"});
  EXPECT_EQ(read(), "benign:1 normal:4 normal:5");
  EXPECT_THAT(data_notes(open()), has_note("2 files with the mask of another image"));
}

}  // namespace
}  // namespace dpdemo
