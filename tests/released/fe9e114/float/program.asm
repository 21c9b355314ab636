; For the 4x8 machine ed24e90f
; Loops are listed innermost first. A place is address[+register]@banks[~phase];
; full/last@loop is a count of lanes that changes in the last iteration of a loop.
; constants: 256 bytes
; workspace: 64 bytes
; inputs: 64 bytes
;   "x:int8" int8[2, 3] at 0
; outputs: 64 bytes
;   "y:int16" int16[2, 2] at 0

; layer "MatMul_0"
0  load   region=inputs offset=0 limit=64 place=4896@2 run_bytes=6 beats=1
1  load   region=constants offset=0 limit=64 place=0@0 run_bytes=6 beats=1
2  matrix counts=[2] x=4896@2 x_strides=[3] w=0@0 w_row_stride=2 out=0@0~1 out_strides=[2] depth=3 width=2 flip=1
3  load   region=constants offset=64 limit=128 place=2448@1 run_bytes=8 beats=1
4  load   region=constants offset=128 limit=192 place=2456@1 run_bytes=8 beats=1
5  load   region=constants offset=192 limit=256 place=2464@1 run_bytes=2 beats=1
6  vector counts=[2] lanes=2 out=i16:7344@3[4] a=acc:0@0~1[2] alu=add b=i32:2448@1[0] product=once c=i32:2456@1[0] d=i8:2464@1[0] low=0 high=32767
7  store  region=outputs offset=0 limit=64 place=7344@3 run_bytes=8 beats=1
8  halt
