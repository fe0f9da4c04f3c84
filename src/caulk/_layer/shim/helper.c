// Asks the helper process. Each question has a connection of its own, so threads and forks need no care.
// The messages are described in protocol.py.
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "shim.h"

enum { PATIENCE_SECONDS = 300 };

static bool transfer(int connection, void *data, size_t size, bool sending) {
  for (char *at = data; size;) {
    ssize_t done = sending ? send(connection, at, size, MSG_NOSIGNAL) : recv(connection, at, size, 0);
    if (done < 0 && errno == EINTR) continue;
    if (done == 0) errno = ECONNRESET;
    if (done <= 0) return false;
    at += done;
    size -= (size_t)done;
  }
  return true;
}

static bool connect_to_helper(int connection) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
  const char *path = getenv("CAULK_LAYER_SOCKET");
  snprintf(address.sun_path, sizeof address.sun_path, "%s", path ? path : "");
  setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  errno = ENOENT;
  if (!*address.sun_path) return false;
  while (connect(connection, (struct sockaddr *)&address, sizeof address))
    if (errno != EINTR) return false;
  return true;
}

static bool send_request(int connection, Request request) {
  Bytes parts[] = {text_bytes(request.kind), text_bytes(request.device), text_bytes(request.entry),
                   text_bytes(request.constants), request.code};
  uint64_t sizes[COUNT(parts)];
  for (size_t i = 0; i < COUNT(parts); i++) sizes[i] = parts[i].size;
  bool sent = transfer(connection, sizes, sizeof sizes, true);
  for (size_t i = 0; sent && i < COUNT(parts); i++)
    sent = transfer(connection, (void *)parts[i].data, parts[i].size, true);
  return sent;
}

static bool receive_part(Arena *arena, int connection, uint64_t size, Bytes *part) {
  *part = (Bytes){allocate(arena, size + 1), size};
  return transfer(connection, (void *)part->data, size, false);
}

Verdict ask_helper(Arena *arena, Request request, Bytes *answer) {
  struct {
    uint64_t verdict, message_size, answer_size;
  } head;
  Bytes message;
  int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool answered = connection >= 0 && connect_to_helper(connection) && send_request(connection, request) &&
                  transfer(connection, &head, sizeof head, false) &&
                  receive_part(arena, connection, head.message_size, &message) &&
                  receive_part(arena, connection, head.answer_size, answer);
  if (answered)
    fputs(message.data, stderr);
  else
    fprintf(stderr, "caulk: the helper process of `caulk exec` has ended or does not answer (%s)\n",
            strerror(errno));
  if (connection >= 0) close(connection);
  return answered ? (Verdict)head.verdict : REFUSED;
}
