// mpirun fails unless every rank ends MPI, which here must wait for a global's destructor. A forked
// child runs that destructor too, and must leave MPI alone.

#include <sys/wait.h>
#include <tapegrad/distributed.h>
#include <tapegrad/errors.h>
#include <unistd.h>

#include <memory>

namespace {

std::unique_ptr<tapegrad::distributed::World> world;

}  // namespace

int main() {
  world = std::make_unique<tapegrad::distributed::World>();
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    try {
      world->barrier();
    } catch (const tapegrad::Error&) {
      return 0;
    }
    return 1;
  }
  int status = -1;
  waitpid(child, &status, 0);
  world->barrier();
  return status == 0 ? 0 : 1;
}
