//! What the analysis needs from an ELF file. Addresses are the file's own, before loading.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use memmap2::Mmap;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{
    Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationFlags,
    RelocationTarget, SectionKind, SymbolIndex, SymbolKind, elf,
};

use crate::boundaries;
use crate::refusal::{Obstacle, Problem, Refusal};
use crate::value::Holds;

type Elf<'file> = ElfFile64<'file, LittleEndian>;

/// No `postgres` comes near this, and a jump could not cross it.
const ADDRESS_LIMIT: u64 = 1 << 31;

pub fn map_file(path: &Path) -> Result<Mmap, Refusal> {
    // Opening a pipe would otherwise wait for its writer.
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(Refusal::Unreadable)?;
    if !file.metadata().map_err(Refusal::Unreadable)?.is_file() {
        return Err(Refusal::Unreadable(io::Error::other("not a regular file")));
    }
    // SAFETY: installers replace executables by renaming, which leaves this mapping as it is.
    unsafe { Mmap::map(&file) }.map_err(Refusal::Unreadable)
}

pub(crate) struct Segment<'file> {
    pub address: u64,
    pub file_offset: u64,
    pub bytes: &'file [u8],
}

/// A function, or a part split off from one. Without an unwind entry it may be several.
#[derive(Clone)]
pub(crate) struct Function {
    pub range: Range<u64>,
    pub has_unwind_entry: bool,
    pub has_landing_pads: bool,
}

pub struct Image<'file> {
    elf: Elf<'file>,
    pub(crate) symbol: String,
    /// Or else x86-64.
    pub(crate) is_aarch64: bool,
    pub(crate) segments: Vec<Segment<'file>>,
    pub(crate) code: Vec<Range<u64>>,
    /// Sorted and disjoint.
    pub(crate) functions: Vec<Function>,
    /// Whether the file loads at its own addresses, so that immediates can be addresses.
    pub(crate) fixed_address: bool,
    /// The pointer variable, if this file defines it.
    pub(crate) variable: Option<u64>,
    /// GOT entries that hold the variable's address.
    pub(crate) cells: Vec<u64>,
    /// GOT entries that the loader binds to other symbols, on x86-64.
    bound: HashMap<u64, SymbolIndex>,
    /// Code addresses that relocated data holds, as the tables of computed gotos do.
    pub(crate) code_pointers: Vec<u64>,
    /// The `nop`s on which tracers put their breakpoints.
    pub(crate) probes: BTreeSet<u64>,
    pub(crate) obstacles: Vec<Obstacle>,
}

impl<'file> Image<'file> {
    /// Reads a file that defines or imports the pointer variable `symbol`.
    pub fn parse(bytes: &'file [u8], symbol: &str) -> Result<Self, Refusal> {
        let (elf, symbol_index) = find_symbol(bytes, symbol)?;
        let entry = elf.elf_dynamic_symbol_table().symbol(symbol_index)?;
        if !matches!(elf.architecture(), Architecture::X86_64 | Architecture::Aarch64) {
            return Err(Refusal::Architecture(format!("{:?}", elf.architecture())));
        }
        let mut image = Self {
            symbol: symbol.to_owned(),
            is_aarch64: elf.architecture() == Architecture::Aarch64,
            segments: segments(&elf)?,
            code: Vec::new(),
            functions: Vec::new(),
            fixed_address: elf.elf_header().e_type(LittleEndian) == elf::ET_EXEC,
            variable: (!entry.is_undefined(LittleEndian)).then(|| entry.st_value(LittleEndian)),
            cells: Vec::new(),
            bound: HashMap::new(),
            code_pointers: Vec::new(),
            probes: probes(&elf)?,
            obstacles: Vec::new(),
            elf,
        };
        image.code = image.code_sections()?;
        image.functions = image.unwind_entries().ok_or(Refusal::NoUnwindTable)?;
        if image.is_aarch64 {
            image.add_functions_without_entries();
        }
        if image.functions.is_empty() {
            return Err(Refusal::NoUnwindTable);
        }
        image.read_addresses_in_data(symbol_index)?;
        Ok(image)
    }

    /// Whether the variable lives here, as it does in a server and not in a module.
    pub fn defines_variable(&self) -> bool {
        self.variable.is_some()
    }

    /// Whether the loader guards its code against indirect branches to unmarked places.
    pub(crate) fn guards_branch_targets(&self) -> bool {
        let has_mark = || {
            let header = self.elf.section_by_name(".note.gnu.property")?.elf_section_header();
            let note = header.notes(LittleEndian, self.elf.data()).ok()??.next().ok()??;
            let mut properties = note.gnu_properties(LittleEndian)?.map_while(Result::ok);
            let features =
                properties.find(|property| property.pr_type() == elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND)?;
            Some(features.data_u32(LittleEndian).ok()? & elf::GNU_PROPERTY_AARCH64_FEATURE_1_BTI != 0)
        };
        self.is_aarch64 && has_mark() == Some(true)
    }

    /// What a register that has `address` holds, if that is the variable's or a cell's.
    pub(crate) fn meaning(&self, address: u64) -> Option<Holds> {
        match address {
            _ if self.variable == Some(address) => Some(Holds::Address),
            _ => self.cells.contains(&address).then_some(Holds::Cell),
        }
    }

    /// The name of the function in another file whose address the GOT entry `cell` holds.
    pub(crate) fn import_at(&self, cell: u64) -> Option<&'file str> {
        let symbol = self.elf.dynamic_symbol_table()?.symbol_by_index(*self.bound.get(&cell)?).ok()?;
        symbol.name().ok().filter(|_| symbol.is_undefined())
    }

    /// The stretches of code that no unwind entry covers.
    pub(crate) fn gaps(&self) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        for code in &self.code {
            let mut start = code.start;
            for function in self.functions.iter().filter(|function| code.contains(&function.range.start)) {
                gaps.push(start..function.range.start);
                start = function.range.end;
            }
            gaps.push(start..code.end);
        }
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// The file's contents from `address` to the end of its segment; empty outside all.
    pub(crate) fn bytes_from(&self, address: u64) -> &'file [u8] {
        self.locate(address).map_or(&[], |(segment, offset)| &segment.bytes[offset..])
    }

    pub(crate) fn bytes(&self, range: &Range<u64>) -> &'file [u8] {
        let rest = self.bytes_from(range.start);
        &rest[..rest.len().min((range.end - range.start) as usize)]
    }

    pub(crate) fn file_offset(&self, address: u64) -> u64 {
        self.locate(address).map_or(0, |(segment, offset)| segment.file_offset + offset as u64)
    }

    /// The index in `functions` of the one that holds `address`.
    pub(crate) fn function_at(&self, address: u64) -> Option<usize> {
        let index = self.functions.partition_point(|function| function.range.end <= address);
        self.functions.get(index)?.range.contains(&address).then_some(index)
    }

    /// The names of the functions that start at `addresses`. A stripped file names only its exports.
    pub(crate) fn names(&self, addresses: &BTreeSet<u64>) -> impl Iterator<Item = (u64, &'file str)> {
        (self.elf.symbols().chain(self.elf.dynamic_symbols()))
            .filter(|symbol| symbol.kind() == SymbolKind::Text && addresses.contains(&symbol.address()))
            .filter_map(|symbol| Some((symbol.address(), symbol.name().ok()?)))
    }

    fn locate(&self, address: u64) -> Option<(&Segment<'file>, usize)> {
        self.segments.iter().find_map(|segment| {
            let offset = address.checked_sub(segment.address)? as usize;
            (offset < segment.bytes.len()).then_some((segment, offset))
        })
    }

    fn code_sections(&self) -> Result<Vec<Range<u64>>, Refusal> {
        let sections = self.elf.sections().filter(|section| section.kind() == SectionKind::Text);
        sections
            .map(|section| {
                if (self.bytes_from(section.address()).len() as u64) < section.size() {
                    return Err(Refusal::Malformed("a code section lies outside every segment".into()));
                }
                Ok(section.address()..section.address() + section.size())
            })
            .collect()
    }

    fn unwind_entries(&self) -> Option<Vec<Function>> {
        let Some(section) = self.elf.section_by_name(".eh_frame") else { return Some(Vec::new()) };
        let table = EhFrame::new(section.data().ok()?, gimli::LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let mut functions = Vec::new();
        let mut entries = table.entries(&bases);
        while let Some(entry) = entries.next().ok()? {
            let CieOrFde::Fde(partial) = entry else { continue };
            let entry = partial.parse(EhFrame::cie_from_offset).ok()?;
            let range = entry.initial_address()..entry.initial_address().checked_add(entry.len())?;
            let in_code = self.code.iter().any(|code| code.start <= range.start && range.end <= code.end);
            if in_code && !range.is_empty() {
                functions.push(Function {
                    range,
                    has_unwind_entry: true,
                    has_landing_pads: entry.lsda().is_some(),
                });
            }
        }
        functions.sort_unstable_by_key(|function| function.range.start);
        // Folding identical functions leaves several entries for one range.
        functions.dedup_by(|later, earlier| later.range == earlier.range);
        let disjoint = functions.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start);
        disjoint.then_some(functions)
    }

    /// Code of fixed width can be read without an unwind entry, as the linker's veneers must be too.
    fn add_functions_without_entries(&mut self) {
        let named = (self.elf.symbols().chain(self.elf.dynamic_symbols()))
            .filter(|symbol| symbol.kind() == SymbolKind::Text)
            .flat_map(|symbol| [symbol.address(), symbol.address().wrapping_add(symbol.size())]);
        let called = self.code.iter().flat_map(|code| boundaries::callees(self.bytes(code), code.start));
        let gaps = self.gaps();
        let is_in_gap = |address: &u64| self.function_at(*address).is_none();
        let candidates: BTreeSet<u64> = named.chain(called).filter(is_in_gap).collect();
        for gap in gaps {
            let ranges = boundaries::split(self.bytes(&gap), gap.start, &candidates);
            self.functions.extend(ranges.into_iter().map(|range| Function {
                range,
                has_unwind_entry: false,
                has_landing_pads: false,
            }));
        }
        self.functions.sort_by_key(|function| function.range.start);
    }

    /// Sorts the addresses that data holds once loaded into cells, code pointers and obstacles.
    fn read_addresses_in_data(&mut self, symbol: SymbolIndex) -> Result<(), Refusal> {
        let mut holders = BTreeSet::new();
        let mut values = Vec::new();
        let r_type = if self.is_aarch64 { elf::R_AARCH64_RELATIVE } else { elf::R_X86_64_RELATIVE };
        for (address, relocation) in self.elf.dynamic_relocations().into_iter().flatten() {
            if relocation.flags() == (RelocationFlags::Elf { r_type }) {
                values.push((address, relocation.addend() as u64));
            } else if relocation.target() == RelocationTarget::Symbol(symbol) {
                holders.insert(address);
            } else if let RelocationTarget::Symbol(other) = relocation.target()
                && let RelocationFlags::Elf { r_type: elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT } =
                    relocation.flags()
            {
                self.bound.insert(address, other);
            }
        }
        // Fixed-address files and packed relocations keep the address in place.
        if self.fixed_address || self.elf.section_by_name(".relr.dyn").is_some() {
            for section in self.elf.sections() {
                let is_plain = section.elf_section_header().sh_type(LittleEndian) == elf::SHT_PROGBITS;
                if is_plain && matches!(section.kind(), SectionKind::Data | SectionKind::ReadOnlyData) {
                    let padding = section.address().wrapping_neg() % 8;
                    let (words, _) = section.data()?.get(padding as usize..).unwrap_or(&[]).as_chunks();
                    values.extend(words.iter().zip(0..).map(|(word, index): (_, u64)| {
                        (section.address().wrapping_add(padding + index * 8), u64::from_le_bytes(*word))
                    }));
                }
            }
        }
        for (address, value) in values {
            if Some(value) == self.variable {
                holders.insert(address);
            } else if self.code.iter().any(|code| code.contains(&value)) {
                self.code_pointers.push(value);
            }
        }
        let got = self.elf.section_by_name(".got");
        for holder in holders {
            match &got {
                Some(got) if holder.wrapping_sub(got.address()) < got.size() => self.cells.push(holder),
                _ => self.obstacles.push(Problem::AddressInData.at(holder)),
            }
        }
        Ok(())
    }
}

/// Reads no more of the file than that takes.
pub(crate) fn find_symbol<'file>(
    bytes: &'file [u8],
    symbol: &str,
) -> Result<(Elf<'file>, SymbolIndex), Refusal> {
    let elf = Elf::parse(bytes)?;
    if elf.elf_section_table().is_empty() {
        return Err(Refusal::NoSections);
    }
    let entry = elf.dynamic_symbols().find(|entry| entry.name_bytes() == Ok(symbol.as_bytes()));
    let index = entry.ok_or_else(|| Refusal::NoSymbol(symbol.to_owned()))?.index();
    Ok((elf, index))
}

fn segments<'file>(elf: &Elf<'file>) -> Result<Vec<Segment<'file>>, Refusal> {
    (elf.elf_program_headers().iter())
        .filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD)
        .map(|header| match (header.data(LittleEndian, elf.data()), header.p_vaddr(LittleEndian)) {
            (Ok(bytes), address) if address.saturating_add(bytes.len() as u64) < ADDRESS_LIMIT => {
                Ok(Segment { address, file_offset: header.p_offset(LittleEndian), bytes })
            }
            _ => Err(Refusal::Malformed("a segment lies out of bounds".into())),
        })
        .collect()
}

fn probes(elf: &Elf) -> Result<BTreeSet<u64>, Refusal> {
    let mut probes = BTreeSet::new();
    let Some(section) = elf.section_by_name(".note.stapsdt") else { return Ok(probes) };
    if let Some(mut notes) = section.elf_section_header().notes(LittleEndian, elf.data())? {
        while let Some(note) = notes.next()? {
            probes.extend(note.desc().first_chunk().map(|address| u64::from_le_bytes(*address)));
        }
    }
    Ok(probes)
}
