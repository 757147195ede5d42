# What the import check must know that no package's source says.
source: >-
  The wheels' contents. `standard-modules` is from sys.stdlib_module_names of CPython 3.10 to 3.13
  and the modules that 3.8 and 3.9 can find. No 3.14 or 3.15 was run: 3.14 is from stdlib-list
  0.12.0, and 3.15 from typeshed's VERSIONS in mypy 2.5.0. Private modules that come or go in 3.15
  are unconfirmed, and left out.

# Standard modules that only some of Python 3.8 to 3.15 have.
standard-modules:
  ">=3.9": [graphlib, zoneinfo, _aix_support, _zoneinfo]
  ">=3.11": [tomllib, _tokenize, _typing]
  ">=3.12": [_pydatetime, _pylong, _sha2]
  ">=3.13": [_android_support, _colorize, _interpchannels, _interpqueues,
    _interpreters, _ios_support, _opcode_metadata, _pyrepl, _suggestions, _sysconfig]
  ">=3.14": [annotationlib, compression, _ast_unparse, _hmac, _py_warnings, _remote_debugging,
    _types, _zstd]
  ">=3.15": [profiling]
  "==3.9": [_peg_parser]
  ">=3.9,<3.12": [_bootsubprocess]
  "<3.9": [dummy_threading, _dummy_thread]
  "<3.10": [formatter, parser, symbol, _bootlocale]
  "<3.11": [binhex]
  "<3.12": [asynchat, asyncore, distutils, imp, smtpd, _sha256, _sha512]
  "<3.13": [aifc, audioop, cgi, cgitb, chunk, crypt, imghdr, lib2to3, mailcap, nis, nntplib,
    ossaudiodev, pipes, sndhdr, spwd, sunau, telnetlib, uu, xdrlib, _crypt]
  "<3.14": [_compression]
  "<3.15": [sre_compile, sre_constants, sre_parse]
  ">=3": [__main__, test]
not-on-linux: [msilib, msvcrt, nt, winreg, winsound, _msi, _overlapped, _scproxy, _winapi, _wmi]

# Modules that a package (packages.yaml says which) supplies with no file of that name.
made-at-startup: [distutils]

# Compiled code adds names to these modules. Their sources and stubs list all but those that match
# the pattern, as benchmarks/real_imports.py shows. No other such module is said to lack a name.
listed-modules:
  torch: '[A-Z]\w*|u?int[1-7]|bit|cpp|npu|mlu|musa|hpu|sdaa'  # The last are added by plugins.
  torch.cuda: '\w+Tensor'
  torch.distributed: '[A-Z_]+|_\w+'
  torch.sparse: '\w+Tensor'
  torch.cuda.sparse: '\w+Tensor'
  # Throughout the package, old names are answered by their endings.
  transformers.*: '\w+Fast|\w+_fast|tokenization_utils'
  numpy: '(float|complex|u?int)\d+'
