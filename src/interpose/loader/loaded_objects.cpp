#include "interpose/loader/loaded_objects.h"

#include <link.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "interpose/os/fork_delay.h"

namespace whyhang::interpose {

namespace {

template <typename T>
const T* after(const void* start, std::size_t bytes) {
  return reinterpret_cast<const T*>(static_cast<const char*>(start) + bytes);
}

// Valid only inside dl_iterate_phdr, which keeps the object from being unloaded.
class MappedObject {
 public:
  explicit MappedObject(const dl_phdr_info& info) : info_(info), segments_(info.dlpi_phdr, info.dlpi_phnum) {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type != PT_DYNAMIC) continue;
      const auto* first = reinterpret_cast<const Elf64_Dyn*>(range_of(segment).begin);
      std::size_t count = 0;
      while (first[count].d_tag != DT_NULL) ++count;
      dynamic_ = {first, count};
    }
  }

  AddressRange segment_at(const void* address) const {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_R) != 0 && range_of(segment).contains(address))
        return range_of(segment);
    }
    return {};
  }

  AddressRange range() const {
    AddressRange whole;
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type != PT_LOAD) continue;
      if (whole.end == 0) whole.begin = range_of(segment).begin;  // they are sorted
      whole.end = range_of(segment).end;
    }
    return whole;
  }

  LoadedObject describe() const {
    LoadedObject object{
        .path = info_.dlpi_name, .range = range(), .defines_versions = value(DT_VERDEF) != 0, .bias = info_.dlpi_addr};
    for (const Elf64_Dyn& entry : dynamic_) {
      if (entry.d_tag == DT_SONAME) object.soname = text(entry.d_un.d_val);
      if (entry.d_tag == DT_NEEDED) object.needed.emplace_back(text(entry.d_un.d_val));
    }
    return object;
  }

  std::optional<std::string> imported_version(std::string_view symbol) const {
    const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
    const auto* versions = table<Elf64_Versym>(DT_VERSYM);
    const char* names = text(0);
    for (const auto relocations : named_relocations()) {
      for (const Elf64_Rela& relocation : relocations) {
        const std::size_t index = ELF64_R_SYM(relocation.r_info);
        if (index != 0 && symbol == names + symbols[index].st_name)
          return versions == nullptr ? "" : version_name(versions[index] & 0x7fffU);
      }
    }
    return std::nullopt;
  }

  std::vector<const char*> imported_names() const {
    const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
    const char* names = text(0);
    std::vector<const char*> imported;
    std::size_t previous = 0;  // the linker sorts them by symbol
    for (const auto relocations : named_relocations()) {
      for (const Elf64_Rela& relocation : relocations) {
        const std::size_t index = ELF64_R_SYM(relocation.r_info);
        if (std::exchange(previous, index) != index && index != 0) imported.push_back(names + symbols[index].st_name);
      }
    }
    return imported;
  }

  std::vector<ImportSlot> import_slots(std::string_view prefix) const {
    const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
    const char* names = text(0);
    const auto has_prefix = [&](const char* name) { return std::strncmp(name, prefix.data(), prefix.size()) == 0; };
    std::vector<ImportSlot> slots;
    for (const auto relocations : named_relocations()) {
      for (const Elf64_Rela& relocation : relocations) {
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
        if (symbol.st_name == 0 || symbol.st_shndx != SHN_UNDEF || relocation.r_addend != 0) continue;
        const char* name = names + symbol.st_name;
        auto* place = reinterpret_cast<void*>(info_.dlpi_addr + relocation.r_offset);
        if ((has_prefix(name) || has_prefix(name + 1)) && is_in_data(place))
          slots.push_back({name, static_cast<void**>(place), is_protected(place)});
      }
    }
    return slots;
  }

 private:
  bool is_in_data(const void* place) const {
    return reinterpret_cast<std::uintptr_t>(place) % alignof(void*) == 0 &&
           std::ranges::any_of(segments_, [&](const Elf64_Phdr& segment) {
             return segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0 && (segment.p_flags & PF_X) == 0 &&
                    range_of(segment).contains(place);
           });
  }

  // The loader rounds both ends of the segment down.
  bool is_protected(const void* place) const {
    const auto page = static_cast<std::uintptr_t>(getpagesize());
    return std::ranges::any_of(segments_, [&](const Elf64_Phdr& segment) {
      const AddressRange range = range_of(segment);
      return segment.p_type == PT_GNU_RELRO && AddressRange{range.begin & -page, range.end & -page}.contains(place);
    });
  }

  std::array<std::span<const Elf64_Rela>, 2> named_relocations() const {
    const auto relocations = [&](Elf64_Sxword start, Elf64_Sxword bytes) {
      return std::span(table<Elf64_Rela>(start), value(start) == 0 ? 0 : value(bytes) / sizeof(Elf64_Rela));
    };
    // The leading relative ones name no symbol, and PyTorch has hundreds of thousands.
    const auto data = relocations(DT_RELA, DT_RELASZ);
    return {relocations(DT_JMPREL, DT_PLTRELSZ), data.subspan(std::min(value(DT_RELACOUNT), data.size()))};
  }

  AddressRange range_of(const Elf64_Phdr& segment) const {
    return {info_.dlpi_addr + segment.p_vaddr, info_.dlpi_addr + segment.p_vaddr + segment.p_memsz};
  }

  std::size_t value(Elf64_Sxword tag) const {
    const auto entry = std::ranges::find(dynamic_, tag, &Elf64_Dyn::d_tag);
    return entry == dynamic_.end() ? 0 : entry->d_un.d_val;
  }

  // The loader has turned some of these offsets into addresses.
  template <typename T>
  const T* table(Elf64_Sxword tag) const {
    const std::uintptr_t place = value(tag);
    return reinterpret_cast<const T*>(place != 0 && place < info_.dlpi_addr ? place + info_.dlpi_addr : place);
  }

  const char* text(std::size_t offset) const { return table<char>(DT_STRTAB) + offset; }

  const char* version_name(unsigned number) const {
    if (number <= VER_NDX_GLOBAL) return "";
    const auto* file = table<Elf64_Verneed>(DT_VERNEED);
    for (std::size_t files = value(DT_VERNEEDNUM); files > 0; --files) {
      const auto* version = after<Elf64_Vernaux>(file, file->vn_aux);
      for (unsigned left = file->vn_cnt; left > 0; --left, version = after<Elf64_Vernaux>(version, version->vna_next)) {
        if (version->vna_other == number) return text(version->vna_name);
      }
      file = after<Elf64_Verneed>(file, file->vn_next);
    }
    const auto* own = table<Elf64_Verdef>(DT_VERDEF);
    for (std::size_t left = value(DT_VERDEFNUM); left > 0; --left, own = after<Elf64_Verdef>(own, own->vd_next)) {
      if (own->vd_ndx == number) return text(after<Elf64_Verdaux>(own, own->vd_aux)->vda_name);
    }
    return "";
  }

  const dl_phdr_info& info_;
  std::span<const Elf64_Phdr> segments_;
  std::span<const Elf64_Dyn> dynamic_;
};

// Stops when `visit` returns true.
template <typename Visit>
void visit_objects(Visit visit) {
  const ForkDelay delay;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* data) { return (*static_cast<Visit*>(data))(*info) ? 1 : 0; }, &visit);
}

template <typename Result, typename Ask>
Result ask_object_at(const void* address, const Ask& ask) {
  Result result{};
  visit_objects([&](const dl_phdr_info& info) {
    const MappedObject object(info);
    if (!object.range().contains(address)) return false;
    result = ask(object);
    return true;
  });
  return result;
}

std::uint64_t count_in_loader(decltype(&dl_phdr_info::dlpi_adds) counter) {
  std::uint64_t count = 0;
  visit_objects([&](const dl_phdr_info& info) {
    count = info.*counter;
    return true;
  });
  return count;
}

}  // namespace

std::vector<LoadedObject> loaded_objects() {
  std::vector<LoadedObject> objects;
  visit_objects([&](const dl_phdr_info& info) {
    objects.push_back(MappedObject(info).describe());
    return false;
  });
  return objects;
}

std::optional<LoadedObject> object_at(const void* address) {
  return ask_object_at<std::optional<LoadedObject>>(address, [](const auto& object) { return object.describe(); });
}

AddressRange segment_at(const void* address) {
  return ask_object_at<AddressRange>(address, [&](const auto& object) { return object.segment_at(address); });
}

std::optional<std::string> imported_version(const void* address, std::string_view symbol) {
  return ask_object_at<std::optional<std::string>>(address,
                                                   [&](const auto& object) { return object.imported_version(symbol); });
}

std::vector<const char*> imported_names(const void* address) {
  return ask_object_at<std::vector<const char*>>(address, [](const auto& object) { return object.imported_names(); });
}

std::vector<ImportSlot> import_slots(const void* address, std::string_view prefix) {
  return ask_object_at<std::vector<ImportSlot>>(address,
                                                [&](const auto& object) { return object.import_slots(prefix); });
}

std::uint64_t count_of_loads() { return count_in_loader(&dl_phdr_info::dlpi_adds); }

std::uint64_t count_of_unloads() { return count_in_loader(&dl_phdr_info::dlpi_subs); }

bool is_called_by_loader() {
  struct Search {
    AddressRange loader;
    bool is_found = false;
  };
  Search search{object_at(reinterpret_cast<const void*>(_r_debug.r_ldbase)).value_or(LoadedObject{}).range};
  const auto visit = [](_Unwind_Context* frame, void* data) {
    auto& [loader, is_found] = *static_cast<Search*>(data);
    is_found = loader.contains(reinterpret_cast<const void*>(_Unwind_GetIP(frame)));
    return is_found ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  _Unwind_Backtrace(visit, &search);
  return search.is_found;
}

}  // namespace whyhang::interpose
