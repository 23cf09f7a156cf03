// Emscripten gives a program none of the process's environment variables unless told.
Module.preRun = () => Object.assign(ENV, process.env);
