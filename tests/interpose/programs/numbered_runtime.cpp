// A function of the CUDA runtime that answers with the number of its copy.
extern "C" int cudaDeviceSynchronize() { return COPY; }
