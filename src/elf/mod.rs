//! ELF files and the GPU code inside them: reading, checking and editing.
