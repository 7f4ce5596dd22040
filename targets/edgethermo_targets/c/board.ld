/* The self-test image. It has no initialised variables, so flash holds the whole of it. */
ENTRY(_start)

SECTIONS {
    /* A copy of the vectors, for an emulated board that starts from another memory. It is not for flashing. */
    $boot_section

    .text $flash_origin : {
        KEEP(*(.vectors))
        *(.text .text.* .rodata .rodata.* .srodata .srodata.*)
    }

    /* The stack lies at the bottom of RAM, where an overflow cannot corrupt the state. */
    .stack $ram_origin (NOLOAD) : {
        stack_bottom = .;
        . += $stack_bytes;
        . = ALIGN(8);
        stack_top = .;
    }

    .bss (NOLOAD) : {
        bss_start = .;
        *(.bss .bss.*)
        bss_end = .;
    }

    .data : { *(.data .data.*) }
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .stack_sizes .comment) }
}

ASSERT(SIZEOF(.data) == 0, "the start-up code does not initialise variables")
