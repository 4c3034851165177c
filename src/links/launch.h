#pragma once

namespace dpdemo {

// What mpirun or srun says of this process in its environment. With neither, it is the first of one.
struct Launched {
  int processes = 1;
  int index = 0;
};
Launched how_launched();

}  // namespace dpdemo
