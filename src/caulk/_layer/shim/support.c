// Memory, tables of handles, and pNext chains.
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "shim.h"

struct Allocation {
  struct Allocation *next;
  max_align_t data[];
};

void *allocate(Arena *arena, size_t size) {
  struct Allocation *made = calloc(1, sizeof *made + size);
  if (!made) {
    fputs("caulk: the Vulkan layer is out of memory\n", stderr);
    abort();
  }
  made->next = *arena;
  *arena = made;
  return made->data;
}

void *duplicate(Arena *arena, const void *data, size_t size) {
  void *copy = allocate(arena, size);
  return size ? memcpy(copy, data, size) : copy;
}

void release(Arena arena) {
  while (arena) {
    Arena next = arena->next;
    free(arena);
    arena = next;
  }
}

// The room that `append` gives a text of this length, so that it seldom has to move it.
static size_t capacity(size_t length) {
  size_t room = 256;
  while (room <= length) room *= 2;
  return room;
}

void append(Arena *arena, char **text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t used = *text ? strlen(*text) : 0, added = (size_t)vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  if (!*text || used + added >= capacity(used))
    *text = memcpy(allocate(arena, capacity(used + added)), *text ? *text : "", used);
  va_start(arguments, format);
  vsnprintf(*text + used, added + 1, format, arguments);
  va_end(arguments);
}

struct Row {
  struct Row *next;
  uint64_t key;
  void *record;
  Arena arena;
};

static pthread_rwlock_t tables_lock = PTHREAD_RWLOCK_INITIALIZER;

void table_put(Table *table, uint64_t key, void *record, Arena arena) {
  struct Row *row = allocate(&arena, sizeof *row), **bucket = &table->buckets[key % COUNT(table->buckets)];
  pthread_rwlock_wrlock(&tables_lock);
  *row = (struct Row){*bucket, key, record, arena};
  *bucket = row;
  pthread_rwlock_unlock(&tables_lock);
}

void *table_get(const Table *table, uint64_t key) {
  pthread_rwlock_rdlock(&tables_lock);
  const struct Row *row = table->buckets[key % COUNT(table->buckets)];
  while (row && row->key != key) row = row->next;
  void *record = row ? row->record : NULL;
  pthread_rwlock_unlock(&tables_lock);
  return record;
}

void table_drop(Table *table, uint64_t key) {
  pthread_rwlock_wrlock(&tables_lock);
  struct Row **place = &table->buckets[key % COUNT(table->buckets)];
  while (*place && (*place)->key != key) place = &(*place)->next;
  struct Row *row = *place;
  if (row) *place = row->next;
  pthread_rwlock_unlock(&tables_lock);
  if (row) release(row->arena);
}

void table_clear(Table *table) {
  for (size_t i = 0; i < COUNT(table->buckets); i++)
    while (table->buckets[i]) table_drop(table, table->buckets[i]->key);
}

Link *find_link(const void *head, VkStructureType type) {
  Link *link = ((const Link *)head)->pNext;
  while (link && link->sType != type) link = link->pNext;
  return link;
}

struct Patch {
  struct Patch *older;
  Link *link, *next;
};

void patch_link(Edit *edit, Link *link, Link *next) {
  struct Patch patch = {edit->patches, link, link->pNext};
  edit->patches = duplicate(&edit->arena, &patch, sizeof patch);
  link->pNext = next;
}

static size_t link_size(const Link *link) {
  static const struct {
    VkStructureType type;
    uint16_t size;
  } sizes[] = {CHAINED_SIZES};
  for (size_t i = 0; i < COUNT(sizes); i++)
    if (sizes[i].type == link->sType) return sizes[i].size;
  return 0;
}

// The structure before the one of that type. What lies on the way is copied, so that it can be changed; only
// a structure of unknown size, the loader's own or one newer than api.h, is changed in place.
static Link *own_links_before(Edit *edit, Link *link, VkStructureType type) {
  for (; link->pNext->sType != type; link = link->pNext) {
    size_t size = link_size(link->pNext);
    if (size) patch_link(edit, link, duplicate(&edit->arena, link->pNext, size));
  }
  return link;
}

Link *own_link(Edit *edit, void *head, VkStructureType type) {
  if (!find_link(head, type)) return NULL;
  Link *before = own_links_before(edit, head, type);
  patch_link(edit, before, duplicate(&edit->arena, before->pNext, link_size(before->pNext)));
  return before->pNext;
}

void remove_link(Edit *edit, void *head, VkStructureType type) {
  if (!find_link(head, type)) return;
  Link *before = own_links_before(edit, head, type);
  patch_link(edit, before, before->pNext->pNext);
}

void end_edit(Edit *edit) {
  for (struct Patch *patch = edit->patches; patch; patch = patch->older) patch->link->pNext = patch->next;
  release(edit->arena);
}
