#include "compiler/llvm/linker.h"

#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "support/error.h"

namespace castiron::codegen {
namespace {

namespace elf = llvm::ELF;

constexpr uint64_t kCacheLine = 64;
constexpr int64_t kPageBytes = 4096;

bool fits(int64_t value, int bits) {
  return value >= -(int64_t{1} << (bits - 1)) && value < int64_t{1} << (bits - 1);
}

class Linker {
 public:
  explicit Linker(std::string_view object) : object_(object), header_(read<elf::Elf64_Ehdr>(0)) {
    for (uint64_t i = 0; i < header_.e_shnum; ++i) {
      sections_.push_back(read<elf::Elf64_Shdr>(header_.e_shoff + i * sizeof(elf::Elf64_Shdr)));
    }
    const auto table = std::ranges::find(sections_, uint32_t{elf::SHT_SYMTAB}, &elf::Elf64_Shdr::sh_type);
    ensure(table != sections_.end(), "a kernel's object file has no symbols");
    symbols_ = entries<elf::Elf64_Sym>(*table);
    names_ = contents(sections_.at(table->sh_link));
  }

  MachineCode link(std::string_view entry_name) {
    place_sections();
    for (const elf::Elf64_Shdr& section : sections_) {
      if (section.sh_type != elf::SHT_RELA) continue;
      const std::optional<int64_t> base = addresses_.at(section.sh_info);
      if (!base) continue;
      for (const auto& relocation : entries<elf::Elf64_Rela>(section)) {
        const int64_t place = *base + static_cast<int64_t>(relocation.r_offset);
        const int64_t target = address_of(symbols_.at(relocation.getSymbol())) + relocation.r_addend;
        const bool known = header_.e_machine == elf::EM_X86_64
                               ? relocate_x86(relocation.getType(), place, target)
                               : relocate_aarch64(relocation.getType(), place, target);
        ensure(known, "a kernel needs the unknown relocation {}", relocation.getType());
      }
    }
    const auto entry = std::ranges::find_if(symbols_, [&](const auto& symbol) {
      return symbol.getType() == elf::STT_FUNC && name_of(symbol) == entry_name;
    });
    ensure(entry != symbols_.end(), "a kernel's object file does not define {}", entry_name);
    code_.entry = address_of(*entry);
    return std::move(code_);
  }

 private:
  std::string_view slice(uint64_t offset, uint64_t size) const {
    ensure(offset <= object_.size() && size <= object_.size() - offset,
           "a kernel's object file is cut short");
    return object_.substr(offset, size);
  }

  std::string_view contents(const elf::Elf64_Shdr& section) const {
    return slice(section.sh_offset, section.sh_size);
  }

  template <typename T>
  T read(uint64_t offset) const {
    T value;
    slice(offset, sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  template <typename T>
  std::vector<T> entries(const elf::Elf64_Shdr& section) const {
    std::vector<T> values(section.sh_size / sizeof(T));
    for (size_t i = 0; i < values.size(); ++i) values[i] = read<T>(section.sh_offset + i * sizeof(T));
    return values;
  }

  std::string_view name_of(const elf::Elf64_Sym& symbol) const {
    const std::string_view rest = names_.substr(symbol.st_name);
    return rest.substr(0, rest.find('\0'));
  }

  int64_t address_of(const elf::Elf64_Sym& symbol) const {
    const auto base = symbol.st_shndx < addresses_.size() ? addresses_[symbol.st_shndx] : std::nullopt;
    if (!base) throw InternalError(text("a kernel refers to the undefined symbol '{}'", name_of(symbol)));
    return *base + static_cast<int64_t>(symbol.st_value);
  }

  void place_sections() {
    code_.alignment = kCacheLine;
    for (const elf::Elf64_Shdr& section : sections_) {
      std::optional<int64_t>& address = addresses_.emplace_back();
      if ((section.sh_flags & elf::SHF_ALLOC) == 0) continue;
      ensure((section.sh_flags & elf::SHF_WRITE) == 0 || section.sh_size == 0, "a kernel has writable data");
      const uint64_t alignment = std::max<uint64_t>(section.sh_addralign, 1);
      ensure(alignment <= kPageBytes, "a kernel needs an alignment of {} bytes", alignment);
      code_.alignment = std::max(code_.alignment, alignment);
      code_.bytes.resize((code_.bytes.size() + alignment - 1) / alignment * alignment);
      address = static_cast<int64_t>(code_.bytes.size());
      const std::span bytes = std::as_bytes(std::span(contents(section)));
      code_.bytes.insert(code_.bytes.end(), bytes.begin(), bytes.end());
    }
  }

  // Replaces `bits` bits of the 32-bit word at `place`, from bit `first` up, with the low bits of `value`.
  void patch(int64_t place, int first, int bits, int64_t value) {
    uint32_t word = 0;
    ensure(place + sizeof(word) <= code_.bytes.size(), "a relocation lies outside its kernel");
    std::memcpy(&word, &code_.bytes[place], sizeof(word));
    const auto mask = static_cast<uint32_t>(((uint64_t{1} << bits) - 1) << first);
    word = (word & ~mask) | (static_cast<uint32_t>(value << first) & mask);
    std::memcpy(&code_.bytes[place], &word, sizeof(word));
  }

  void patch_signed(int64_t place, int first, int bits, int64_t value) {
    ensure(fits(value, bits), "a kernel is too large: a distance of {} does not fit {} bits", value, bits);
    patch(place, first, bits, value);
  }

  bool relocate_x86(uint32_t type, int64_t place, int64_t target) {
    if (type != elf::R_X86_64_PC32 && type != elf::R_X86_64_PLT32) return false;
    patch_signed(place, 0, 32, target - place);
    return true;
  }

  bool relocate_aarch64(uint32_t type, int64_t place, int64_t target) {
    switch (type) {
      case elf::R_AARCH64_CALL26:
      case elf::R_AARCH64_JUMP26: patch_signed(place, 0, 26, (target - place) / 4); break;
      case elf::R_AARCH64_ADR_PREL_PG_HI21: patch_page(place, target); break;
      case elf::R_AARCH64_ADD_ABS_LO12_NC:
      case elf::R_AARCH64_LDST8_ABS_LO12_NC: patch_page_offset(place, target, 1); break;
      case elf::R_AARCH64_LDST16_ABS_LO12_NC: patch_page_offset(place, target, 2); break;
      case elf::R_AARCH64_LDST32_ABS_LO12_NC: patch_page_offset(place, target, 4); break;
      case elf::R_AARCH64_LDST64_ABS_LO12_NC: patch_page_offset(place, target, 8); break;
      case elf::R_AARCH64_LDST128_ABS_LO12_NC: patch_page_offset(place, target, 16); break;
      default: return false;
    }
    return true;
  }

  // An ADRP is right only in an image that starts on a page, and it can meet the Cortex-A53's erratum 843419.
  // Within a megabyte an ADR reaches the same place with neither problem.
  void patch_page(int64_t place, int64_t target) {
    const int64_t page = target & -kPageBytes;
    int64_t immediate = page - place;
    if (fits(immediate, 21)) {
      patch(place, 31, 1, 0);
    } else {
      immediate = (page - (place & -kPageBytes)) / kPageBytes;
      code_.alignment = kPageBytes;
    }
    patch(place, 29, 2, immediate);
    patch_signed(place, 5, 19, immediate >> 2);
  }

  void patch_page_offset(int64_t place, int64_t target, int64_t unit) {
    ensure(target % unit == 0, "a kernel's constant is not aligned to {} bytes", unit);
    patch(place, 10, 12, (target & (kPageBytes - 1)) / unit);
  }

  std::string_view object_;
  elf::Elf64_Ehdr header_;
  std::vector<elf::Elf64_Shdr> sections_;
  std::vector<elf::Elf64_Sym> symbols_;
  std::string_view names_;
  std::vector<std::optional<int64_t>> addresses_;  // of each section that is in the image
  MachineCode code_;
};

}  // namespace

MachineCode link_object(std::string_view object, std::string_view entry_name) {
  return Linker(object).link(entry_name);
}

}  // namespace castiron::codegen
