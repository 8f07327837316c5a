#include "cli/io/labels.h"

#include <iconv.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/error.h"

namespace castiron::cli {
namespace {

std::string converted_to_utf8(const ByteReader& file, const char* encoding) {
  std::string source(file.bytes());
  std::string result(3 * source.size(), '\0');
  char* from = source.data();
  char* to = result.data();
  size_t unread = source.size();
  size_t room = result.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
  }
  if (unread > 0) file.fail("is not text in a known encoding", "save it as UTF-8");
  result.resize(result.size() - room);
  return result;
}

std::string decoded(const ByteReader& file) {
  constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
  const std::string_view bytes = file.bytes();
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    return converted_to_utf8(file, "UTF-16");
  if (bytes.find('\0') != std::string_view::npos)
    file.fail("is not text in a known encoding", "save it as UTF-8");
  if (!is_utf8(bytes)) return converted_to_utf8(file, "WINDOWS-1252");
  return std::string(bytes.substr(bytes.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0));
}

std::vector<std::string> labels_in_lines(std::string_view rest, int64_t classes) {
  std::vector<std::string> labels;
  while (!rest.empty()) {
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    labels.emplace_back(trimmed(rest.substr(0, end)));
    rest.remove_prefix(end);
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1));
  }
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  // A blank line is a class with no name only if the count needs it.
  if (std::ssize(labels) != classes) std::erase(labels, "");
  return labels;
}

std::vector<std::string> labels_in_json(const nlohmann::json& table, const ByteReader& file) {
  if (table.contains("id2label")) return labels_in_json(table["id2label"], file);
  std::vector<std::string> labels;
  for (size_t i = 0; i < table.size(); ++i) {
    const auto entry =
        table.is_array() ? table.begin() + static_cast<int64_t>(i) : table.find(std::to_string(i));
    if (entry == table.end()) file.fail(text("has no label for class {}", i));
    // Keras pairs each label with its WordNet number: ["n01440764", "tench"].
    const nlohmann::json& label = entry->is_array() && !entry->empty() ? entry->back() : *entry;
    if (!label.is_string()) file.fail(text("has a label for class {} that is not a string", i));
    labels.push_back(label.get<std::string>());
  }
  return labels;
}

// A first label such as [CLS] does not make a file JSON.
bool starts_like_json(std::string_view contents) {
  if (!contents.starts_with('[')) return contents.starts_with('{') || contents.starts_with("//");
  return trimmed(contents.substr(1)).find_first_of("\"'[") == 0;
}

nlohmann::json parsed(const std::string& contents, const ByteReader& file) {
  try {
    return nlohmann::json::parse(contents, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const nlohmann::json::parse_error& error) {
    file.fail(text("is not valid JSON: the fault is on line {}",
                   1 + std::ranges::count(contents.substr(0, error.byte - 1), '\n')));
  } catch (const nlohmann::json::out_of_range&) {
    file.fail("is not valid JSON: a number in it is too large");
  }
}

}  // namespace

std::vector<std::string> read_labels(const ByteReader& file, int64_t classes) {
  const std::string contents = decoded(file);
  if (trimmed(contents).empty()) file.fail("is empty");
  auto labels = starts_like_json(trimmed(contents)) ? labels_in_json(parsed(contents, file), file)
                                                    : labels_in_lines(contents, classes);
  if (std::ssize(labels) != classes) {
    file.fail(text("has {} labels, but the model scores {} classes", labels.size(), classes),
              "give one label a line, in the model's order, with no heading; some models start with a "
              "'background' class");
  }
  return labels;
}

}  // namespace castiron::cli
