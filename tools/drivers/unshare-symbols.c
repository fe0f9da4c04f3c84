/* unshare-symbols LIBRARY...: makes each GNU_UNIQUE symbol of a 64-bit library an ordinary global one.
 *
 * A process holds one definition of a unique symbol, whichever library asks. Two copies of libstdc++ would then
 * share half of their locale tables, and crash when either formats a number. */
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **paths) {
  for (int i = 1; i < count; i++) {
    int file = open(paths[i], O_RDWR);
    char *bytes = mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED) errx(1, "cannot change %s", paths[i]);
    Elf64_Ehdr *header = (Elf64_Ehdr *)bytes;
    Elf64_Shdr *sections = (Elf64_Shdr *)(bytes + header->e_shoff);
    for (Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
      if (section->sh_type != SHT_DYNSYM) continue;
      Elf64_Sym *symbols = (Elf64_Sym *)(bytes + section->sh_offset);
      for (Elf64_Sym *symbol = symbols; symbol < symbols + section->sh_size / sizeof *symbol; symbol++)
        if (ELF64_ST_BIND(symbol->st_info) == STB_GNU_UNIQUE)
          symbol->st_info = ELF64_ST_INFO(STB_GLOBAL, ELF64_ST_TYPE(symbol->st_info));
    }
  }
}
