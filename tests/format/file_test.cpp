// Reading files, and writing them whole or not at all.
#include "support/file.h"

#include <unistd.h>

#include "common/scratch_folder.h"
#include "runtime/handmade.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;
using handmade::bytes_of;
using testing::HasSubstr;

class Files : public testing::Test {
 protected:
  static std::string refusal(const std::function<void()>& action) {
    try {
      action();
    } catch (const Error& error) {
      return error.kind() == ErrorKind::Io ? error.what() : "another kind of error";
    }
    return "no error";
  }

  ScratchFolder folder;
};

TEST_F(Files, AnUnfinishedWriteLeavesNoTrace) {
  const fs::path path = folder.write("file", "old");
  OutputFile(path).write(bytes_of("new"));
  EXPECT_EQ(folder.read("file"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST_F(Files, AWriteFollowsALinkAndKeepsThePermissions) {
  const fs::path path = folder.write("file", "old");
  fs::permissions(path, fs::perms::owner_all);
  fs::create_symlink("file", folder.path() / "link");
  write_file_atomically(folder.path() / "link", bytes_of("new"));
  EXPECT_TRUE(fs::is_symlink(folder.path() / "link"));
  EXPECT_EQ(folder.read("file"), "new");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
}

TEST_F(Files, APipeIsWrittenAndRead) {
  std::array<int, 2> ends = {};
  ASSERT_EQ(::pipe(ends.data()), 0);
  write_file_atomically(text("/dev/fd/{}", ends[1]), bytes_of("through"));
  ::close(ends[1]);
  EXPECT_TRUE(std::ranges::equal(MappedFile(text("/dev/fd/{}", ends[0])).bytes(), bytes_of("through")));
  ::close(ends[0]);
}

TEST_F(Files, AReadPastTheEndFails) {
  const InputFile file(folder.write("file", "abc"));
  std::array<std::byte, 2> two = {};
  EXPECT_TRUE(file.read(1, two));
  EXPECT_TRUE(std::ranges::equal(two, bytes_of("bc")));
  EXPECT_FALSE(file.read(2, two));
  folder.write("file", "a");
  EXPECT_FALSE(file.read(0, two));
}

TEST_F(Files, ErrorsNameThePathAndTheCause) {
  const fs::path missing = folder.path() / "none" / "file";
  EXPECT_EQ(refusal([&] { MappedFile::open(missing); }),
            text("cannot read '{}': no such file or directory", missing.native()));
  EXPECT_THAT(refusal([&] { MappedFile::open(folder.path()); }), HasSubstr("it is a folder"));
  EXPECT_THAT(refusal([&] { MappedFile::open(std::string("a\0b", 3)); }), HasSubstr("holds a NUL byte"));
  EXPECT_THAT(refusal([&] { write_file_atomically(missing, {}); }), HasSubstr("none' does not exist"));
  EXPECT_THAT(refusal([&] { write_file_atomically(folder.path(), {}); }), HasSubstr("it is a folder"));
}

}  // namespace
}  // namespace castiron
